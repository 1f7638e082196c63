"""The adapter of each kind of HTTP target."""

from protocols.http.adapter import HttpAdapter
from protocols.http.kinds.elasticsearch.kind import Elasticsearch
from protocols.http.kinds.kubernetes.kind import Kubernetes
from protocols.http.kinds.llm.handler import Llm
from protocols.http.kinds.mcp.handler import Mcp
from protocols.http.session import Kinds

KINDS: Kinds = {"http": HttpAdapter, "elasticsearch": Elasticsearch, "kubernetes": Kubernetes, "llm": Llm, "mcp": Mcp}
