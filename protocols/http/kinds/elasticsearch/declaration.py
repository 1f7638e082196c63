import re
from collections.abc import Collection
from dataclasses import replace

from protocols.http.declaration import HttpTarget, over_http
from protocols.settings.spelling import list_slip, wildcard_slip, without_classes


def _index_slip(name: str, verbs: Collection[str]) -> str | None:
    if reason := list_slip(name) or wildcard_slip(name):
        return reason
    if name.startswith("_") or re.search(r'[<>:/\\"#\s]', without_classes(name)):
        return 'is not the name of an index; give the name alone, or "*" for all'
    return None


class ElasticsearchTarget(HttpTarget):
    """`protocol = "elasticsearch"`: an Elasticsearch or OpenSearch cluster, whose objects are indices."""

    vocabulary = replace(over_http({verb: verb for verb in ("read", "write", "admin")}), slip=_index_slip)
    adapter = "protocols.http.kinds.elasticsearch.adapter:ElasticsearchAdapter"
