"""What rides on HTTP. Each kind says what its API's requests do, where its answers hold data, and how it refuses."""

from protocols.http.adapter import HttpAdapter
from protocols.http.kinds.elasticsearch import Elasticsearch
from protocols.http.kinds.kubernetes import Kubernetes
from protocols.http.kinds.llm import Llm
from protocols.http.kinds.mcp import Mcp
from protocols.http.session import Kinds

KINDS: Kinds = {"http": HttpAdapter, "elasticsearch": Elasticsearch, "kubernetes": Kubernetes, "llm": Llm, "mcp": Mcp}
