"""The endpoints that are understood. Any other needs an `opaque` grant."""

from dataclasses import dataclass

from protocols.http.kinds.elasticsearch.parts import words
from protocols.http.model import Request

# Each line: the methods, the paths, the verbs that it needs on its indices, and the form of its request.
# `I` is an expression of indices, `[I]` one that may be left out, and `N` any name.
_TABLE = """
GET,HEAD      /,_cluster/health,_cluster/health/I,_cat/health,_cat/indices,_cat/indices/I   -           catalogue
GET           _cat/aliases,_cat/aliases/N,_resolve/index/N,[I]/_mapping,[I]/_mappings       -           catalogue
GET           [I]/_mapping/field/N                                                          -           catalogue
HEAD          I,[I]/_alias/N                                                                -           catalogue
GET           I,[I]/_settings,[I]/_settings/N,[I]/_alias,[I]/_alias/N,_aliases,[I]/_stats   read        about
GET           [I]/_stats/N,_data_stream/I                                                   read        about
GET,POST      [I]/_field_caps,_cat/count/I                                                  read        capabilities
GET,POST      I/_analyze                                                                    read        about
GET,POST      _search/scroll,_search/scroll/N                                               read        scroll
DELETE        _search/scroll,_search/scroll/N,_pit,_search/point_in_time                    -           close
POST          I/_pit,I/_search/point_in_time                                                read        open
GET,POST      [I]/_search,[I]/_count,[I]/_validate/query                                    read        search
GET,POST      [I]/_msearch                                                                  read        searches
GET,HEAD      I/_doc/N                                                                      read        get
GET,HEAD      I/_source/N                                                                   read        source
GET,POST      [I]/_mget                                                                     read        gets
GET,POST      I/_termvectors,I/_termvectors/N,[I]/_mtermvectors,I/_terms_enum               read        terms
GET,POST      I/_explain/N                                                                  read        explain
POST,PUT      I/_doc,I/_doc/N,I/_create/N                                                   write       put
DELETE        I/_doc/N                                                                      write       put
POST          I/_update/N                                                                   write       update
POST,PUT      [I]/_bulk                                                                     write       bulk
POST          I/_update_by_query,I/_delete_by_query                                         read,write  search
GET,POST      [I]/_refresh                                                                  write       about
POST          _reindex                                                                      -           reindex
POST          _aliases                                                                      admin       aliases
POST,PUT      I/_alias/N,I/_aliases/N                                                       admin       alias
DELETE        I/_alias/N,I/_aliases/N                                                       admin       alias
PUT           I,I/_settings                                                                 admin       define
POST,PUT      I/_mapping,I/_mappings                                                        admin       define
POST,PUT      I/_clone/N,I/_split/N,I/_shrink/N                                             read,admin  clone
PUT,DELETE    _data_stream/I                                                                admin       about
DELETE        I                                                                             admin       about
POST          I/_open,I/_close,[I]/_flush,[I]/_forcemerge,[I]/_cache/clear                  admin       about
"""

# A server that still has types takes `/people/_doc/_search` for a search, and not for the document of that id.
_AFTER_A_TYPE = words(
    "_search _msearch _count _mget _bulk _update _explain _termvectors _mtermvectors _update_by_query "
    "_delete_by_query _mapping _mappings _source"
)


@dataclass(frozen=True)
class ApiEndpoint:
    """The row of the table that a request matches, with the names from its path."""

    form: str
    verbs: tuple[str, ...] = ()
    indices: str = "_all"
    # The name of a document, an alias or a scroll.
    name: str = ""


_ROUTES = tuple(
    (methods.split(","), [part for part in path.split("/") if part], tuple(verbs.split(",")) * (verbs != "-"), form)
    for methods, paths, verbs, form in map(str.split, _TABLE.strip().splitlines())
    for written in paths.split(",")
    for path in (written.replace("[I]", "I"), written.replace("[I]", ""))
)


def endpoint_of(request: Request) -> ApiEndpoint:
    segments = request.segments
    for methods, pattern, verbs, form in _ROUTES:
        if request.method in methods and len(pattern) == len(segments) and all(map(_fits, pattern, segments)):
            given = dict(zip(pattern, segments, strict=True))
            return ApiEndpoint(form, verbs, given.get("I", "_all"), given.get("N", ""))
    return ApiEndpoint("unknown")


def _fits(pattern: str, segment: str) -> bool:
    # No index starts with an underscore, and every plugin's endpoint does.
    if pattern == "I":
        return segment == "_all" or not segment.startswith("_")
    return segment not in _AFTER_A_TYPE if pattern == "N" else segment == pattern
