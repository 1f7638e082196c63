"""Parses a request into its parts, and serialises it afresh, so that the target gets what was checked."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlencode

from protocols.contract import Code, Refused, Session
from protocols.http.kinds.elasticsearch import cursors
from protocols.http.kinds.elasticsearch.endpoints import ApiEndpoint
from protocols.http.kinds.elasticsearch.parts import DocumentChange, RequestPart, Slot, listed, slots, words
from protocols.http.kinds.elasticsearch.searches import SearchParser
from protocols.http.model import Request
from protocols.http.strict_json import MAX_DEPTH, InvalidJson, JsonLoader, JsonObject, NumberText, dump

_JSON = re.compile(r"application/(vnd\.(elastic|open)search\+)?(json|x-ndjson) *(;.*)?", re.IGNORECASE)
# With these parameters, a request is somewhere other than in its body, or is changed after it was checked.
_STEERING = words("source pipeline search_pipeline")
_OF_HEADER = words(
    "index indices expand_wildcards ignore_unavailable allow_no_indices ignore_throttled preference routing "
    "search_type request_cache allow_partial_search_results ccs_minimize_roundtrips cancel_after_time_interval"
)
_OF_ACTION = words(
    "_index _id _type routing _routing version _version version_type _version_type if_seq_no if_primary_term "
    "retry_on_conflict require_alias require_data_stream dynamic_templates _source op_type"
)
_OF_UPDATE = words("doc upsert doc_as_upsert detect_noop _source script scripted_upsert if_seq_no if_primary_term")
_OF_GET = words("_index _id _source routing stored_fields version version_type")
_SQL = re.compile(r"/(_sql|_query|_eql|(_plugins|_opendistro)/_(sql|ppl|async_query))(/|$)|.*/_eql/")
_TEMPLATE = re.compile(r".*/(_m?search/template|_render/template|_scripts|_rank_eval|_async_search)(/|$)")
_LOADER = JsonLoader(
    parse_int=NumberText,
    parse_float=NumberText,
    requires_object=True,
    messages={
        "encoding": "the body is not valid JSON: it is not UTF-8",
        "syntax": "the body is not valid JSON: {0.msg}",
        "constant": "the body is not valid JSON: it has {0}",
        "duplicate": "the JSON has the same key twice in one object",
        "depth": f"the JSON is nested more than {MAX_DEPTH} deep",
        "type": "the body, or a line of it, is not a JSON object",
    },
)


def load(data: bytes) -> JsonObject:
    data = data.rstrip(b" \t\r\n")
    try:
        return _LOADER.load(data) if data not in (b"", codecs.BOM_UTF8) else {}
    except InvalidJson as error:
        raise Refused(Code.MALFORMED, str(error)) from None


def _lines(body: bytes) -> Iterator[bytes]:
    at, size = 0, len(body) - body.endswith(b"\n")
    while at <= size:
        end = found if (found := body.find(b"\n", at, size)) >= 0 else size
        yield body[at:end]
        at = end + 1


def _change(verb: str, options: JsonObject, document: bytes | None) -> DocumentChange:
    if verb == "delete":
        return DocumentChange("delete", id=options.get("_id"))
    is_new = "create" in (verb, options.get("op_type")) or options.get("_id") is None
    return DocumentChange("create" if is_new else "replace", document, options.get("_id"))


class ParsedRequest:
    """A request and its parts. Each form of endpoint is parsed by the method that has its name."""

    def __init__(self, session: Session, request: Request, endpoint: ApiEndpoint) -> None:
        self.endpoint = endpoint
        self.parameters: JsonObject = dict(request.parameters)
        # The last step of the path, in an object so that it can be starred or replaced.
        self.last: JsonObject = {"name": endpoint.name}
        self.parts: list[RequestPart] = []
        self.cursors: list[cursors.CursorState] = []
        self.ids: list[Slot] = []
        # What kind of request it is, if it could read any field of any index.
        self.unbounded: str | None = None
        self.doubts = [f"the parameter `{key}`" for key in sorted(_STEERING & self.parameters.keys())]
        self._session = session
        self._request = request
        # The body's documents. Bytes stand for one that is stored as it is, and needs no reading.
        self._lines: list[JsonObject | bytes] = [request.body]
        if len(self.parameters) < len(request.parameters):
            raise Refused(Code.MALFORMED, "the request has the same parameter twice")
        if request.body and endpoint.form != "unknown" and not _JSON.fullmatch(request.header("content-type")):
            raise Refused(Code.UNSUPPORTED, "send the body as JSON, with `Content-Type: application/json`")
        getattr(self, f"_{endpoint.form}")()

    def serialise(self) -> Request:
        """The request, with whatever has been changed in it so far."""
        lines = [line if isinstance(line, bytes) else dump(line, ensure_ascii=True) for line in self._lines]
        body = b"\n".join([*lines, b""] if self.endpoint.form in ("bulk", "searches") else lines)
        path = self._request.path
        if self.last["name"] != self.endpoint.name:
            path = f"{path.rstrip('/').rpartition('/')[0]}/{quote(self.last['name'], safe='*,')}"
        # The target would also end a parameter at a semicolon, which this escapes.
        query = urlencode(self.parameters, quote_via=quote, safe="*,:")
        return replace(self._request, path=path, query=query, body=body if self._request.body else b"")

    def _body(self) -> JsonObject:
        self._lines = [body := load(self._request.body)]
        return body

    def _part(self, indices: Any = None, *verbs: str, wildcards: Any = None) -> RequestPart:
        part = RequestPart("", set(verbs or self.endpoint.verbs))
        part.indices = ",".join(map(part.name, listed(indices))) or self.endpoint.indices
        usual = "open" if self.endpoint.form in ("search", "searches", "open", "reindex") else "all"
        part.wildcards = ",".join(map(part.name, listed(wildcards))) or self.parameters.get("expand_wildcards") or usual
        self.parts.append(part)
        return part

    def _catalogue(self) -> None:
        """A catalogue names no documents, so any grant on the target is enough."""

    def _unknown(self) -> None:
        path = "/" + "/".join(self._request.segments)
        self.doubts.append(f"{self._request.method} {path[:80]} is not an endpoint that the bastion knows")
        if _SQL.match(path) or _TEMPLATE.match(path):
            self.unbounded = "SQL, PPL, EQL or ES|QL" if _SQL.match(path) else "a template or a stored search"

    def _about(self) -> None:
        self._part().changes += [DocumentChange("delete")] * (self._request.method == "DELETE")

    def _open(self) -> None:
        SearchParser(self._part()).read(self._body())

    _capabilities = _open

    def _search(self) -> None:
        self._one_search(part := self._part(), body := self._body(), self.parameters)
        if "write" in part.verbs:
            deletes = self._request.segments[-1] == "_delete_by_query"
            part.changes.append(DocumentChange("delete") if deletes else DocumentChange("script", body.get("script")))

    def _one_search(self, part: RequestPart, body: JsonObject, parameters: JsonObject) -> None:
        search, options = SearchParser(part), body | self.parameters
        sourceless = options.get("_source") in (False, "false") and not any(k.startswith("_source_") for k in options)
        counts = self._request.segments[-1] == "_count" or (body.get("size", "0") == "0" == options.get("size"))
        part.sources = not (counts or (sourceless and "stored_fields" not in options))
        search.parameters(parameters)
        search.read(body)
        if "pit" in body:
            point = part.object(body["pit"], "`pit`")
            cursor = self._cursor(point, "id")
            if cursor.scroll:
                raise Refused(Code.MALFORMED, "this is the id of a scroll, not of a point in time")
            part.indices, part.wildcards = ",".join(cursor.indices) or "_all", "all"

    def _searches(self) -> None:
        lines = list(_lines(self._request.body))
        if len(lines) % 2:
            raise Refused(Code.MALFORMED, "each search needs a line for its header and a line for its body")
        documents = [load(line) for line in lines]
        self._lines = [*documents]
        for header, body in zip(documents[::2], documents[1::2], strict=True):
            if "index" in header and "indices" in header:
                raise Refused(Code.MALFORMED, "a search's header has both `index` and `indices`")
            indices = header.get("index", header.get("indices"))
            # An empty list means all indices, whatever the path says.
            given = "_all" if indices in ("", []) else indices
            part = self._part(given, wildcards=header.get("expand_wildcards"))
            part.object(header, "a search's header", _OF_HEADER)
            self._one_search(part, body, {})

    def _cursor(self, parent: JsonObject, key: str) -> cursors.CursorState:
        """Puts the target's ids in place of the encrypted ones."""
        given = parent.get(key)
        texts = given.split(",") if isinstance(given, str) else listed(given)
        opened = [cursors.decrypt(self._session, text) for text in texts or [""]]
        parent[key] = ",".join(each.id for each in opened) if isinstance(given, str) else [each.id for each in opened]
        self.cursors += opened
        self.ids.append((parent, key))
        return opened[0]

    def _close(self) -> None:
        body = self._body()
        given = [(self.last, "name")] * bool(self.endpoint.name)
        for parent in (body, self.parameters):
            given += [(parent, key) for key in ("scroll_id", "pit_id", "id") if key in parent]
        for parent, key in given or [(body, "scroll_id")]:
            self._cursor(parent, key)

    def _scroll(self) -> None:
        self._close()
        if len({(cursor.name, cursor.scroll) for cursor in self.cursors}) > 1 or not self.cursors[0].scroll:
            raise Refused(Code.MALFORMED, "give the id of one scroll")

    def _get(self) -> None:
        part = self._part()
        part.use("_id", "equal", "a lookup", (self.last, "name"))
        SearchParser(part).parameters(self.parameters)

    _source = _get

    def _gets(self) -> None:
        body, by_index = self._body(), dict[str, RequestPart]()
        documents = listed(body.get("docs"))
        if "ids" in body or not documents:
            part = by_index[self.endpoint.indices] = self._part()
            part.use("_id", "equal", "a lookup", (body, "ids") if "ids" in body else (self.last, "name"))
        for document in documents:
            index = document.get("_index", self.endpoint.indices) if isinstance(document, dict) else None
            if not isinstance(index, str):
                raise Refused(Code.MALFORMED, "each of `docs` must be an object, whose `_index` is a string")
            part = by_index[index] = by_index.get(index) or self._part(index)
            if self.endpoint.form == "gets":
                part.object(document, "a document to get", _OF_GET)
                SearchParser(part).read({"stored_fields": document.get("stored_fields")})
            if "_id" in document:
                part.use("_id", "equal", "a lookup", (document, "_id"))
        for part in self.parts:
            SearchParser(part).parameters(self.parameters)

    def _terms(self) -> None:
        self._gets()
        body = self._lines[0]
        assert isinstance(body, dict)
        # A document's index can also be given beside it, or for all of them at once.
        for parent in (body, body.get("parameters")):
            if isinstance(parent, dict) and "_index" in parent:
                self._part(parent["_index"])
        for part in self.parts:
            part.could_read_all("a list of terms")
            part.unreadable += [(body, key) for key in body]
        SearchParser(self.parts[0]).queries.read(body.get("index_filter"))

    def _explain(self) -> None:
        self._search()
        self.parts[0].could_read_all("`explain`")

    def _put(self) -> None:
        verb = "delete" if self._request.method == "DELETE" else self._request.segments[1].removeprefix("_")
        options = self.parameters | {"_id": self.endpoint.name or None}
        self._part().changes.append(_change(verb, options, self._request.body))

    def _update(self) -> None:
        self._changes(self._part(), self._body(), self.parameters | {"_id": self.endpoint.name})

    def _changes(self, part: RequestPart, body: JsonObject, options: JsonObject) -> None:
        part.object(body, "an update", _OF_UPDATE)
        part.changes += [
            DocumentChange("merge", body.get("doc")),
            DocumentChange("create", body.get("upsert"), options.get("_id")),
            DocumentChange("script", body.get("script")),
        ]
        if "script" in body:
            part.could_read_all("a script", (body, "script"))
        # An update can ask for the document back, and a script can put it in an error.
        asked = (value for each in (body, options) for key, value in each.items() if key.startswith("_source"))
        if "script" in body or any(value not in (False, "false") for value in asked):
            part.verbs.add("read")

    def _bulk(self) -> None:
        lines, by_index = _lines(self._request.body), dict[str, RequestPart]()
        self._lines = []
        for line in filter(bytes.strip, lines):
            self._lines.append(action := load(line))
            verb, options = next(iter(action.items()), ("", None))
            if len(action) != 1 or verb not in ("index", "create", "update", "delete") or not isinstance(options, dict):
                why = "each action must be an object with one of index, create, update and delete"
                raise Refused(Code.MALFORMED, why)
            if not isinstance(index := options.get("_index", self.endpoint.indices), str) or index in ("", "_all"):
                raise Refused(Code.MALFORMED, "an action names no index, and neither does the path")
            part = by_index[index] = by_index.get(index) or self._part(index)
            part.object(options, "an action", _OF_ACTION)
            if verb == "delete":
                part.changes.append(_change(verb, options, None))
                continue
            if not (document := next(lines, b"")).strip():
                raise Refused(Code.MALFORMED, f"a line with a document must follow each `{verb}`")
            self._lines.append(changes := load(document) if verb == "update" else document)
            if isinstance(changes, dict):
                self._changes(part, changes, self.parameters | options)
            else:
                part.changes.append(_change(verb, options, document))

    def _reindex(self) -> None:
        body, part = self._body(), self._part("_all", "read")
        part.object(body, "`_reindex`", words("source dest conflicts max_docs size"))
        source = part.object(body.get("source"), "`source`")
        destination = part.object(body.get("dest"), "`dest`", words("index op_type version_type routing"))
        part.indices = ",".join(map(part.name, listed(source.get("index")))) or "_all"
        SearchParser(part).read({key: value for key, value in source.items() if key != "index"})
        part.could_read_all("a copy to another index", (body, "source") if source else None)
        copy = self._part(destination.get("index"), "write")
        copy.changes += [DocumentChange("replace"), DocumentChange("script", body.get("script"))]

    def _clone(self) -> None:
        self._part().could_read_all("a copy to another index")
        self._definition(self._part(self.endpoint.name, "admin"), self._body())

    def _define(self) -> None:
        self._definition(self._part(), self._body())

    def _definition(self, part: RequestPart, body: JsonObject) -> None:
        for parent, key in slots({key: value for key, value in body.items() if key != "aliases"}):
            # A copied value stays in the index even after the mapping no longer mentions the copy.
            if key in ("copy_to", "script", "runtime", "derived") and parent[key]:
                part.could_read_all(f"`{key}` in a mapping")
            if key == "target_index" or (re.search(r"(^|[._])pipeline$", key) and isinstance(parent[key], str)):
                part.doubt(f"`{key}`, which can reach other indices")
        for name, options in part.object(body.get("aliases", {}), "`aliases`").items():
            self._aliasing(part, [name], part.object(options, "an alias"), removes=False)

    def _alias(self) -> None:
        part, body = self._part(), self._body()
        part.object(body, "an alias", words("filter routing index_routing search_routing is_write_index is_hidden"))
        self._aliasing(part, self.endpoint.name.split(","), body, removes=self._request.method == "DELETE")

    def _aliases(self) -> None:
        for action in listed(self._body().get("actions")) or [None]:
            if not (action and isinstance(action, dict) and all(isinstance(each, dict) for each in action.values())):
                raise Refused(Code.MALFORMED, "`actions` must be a list of objects such as add and remove")
            for verb, options in action.items():
                part = self._part([*listed(options.get("index")), *listed(options.get("indices"))])
                names = [*listed(options.get("alias")), *listed(options.get("aliases"))]
                self._aliasing(part, list(map(part.name, names)), options, removes=verb != "add")

    def _aliasing(self, part: RequestPart, names: list[str], options: JsonObject, *, removes: bool) -> None:
        """Whoever changes an alias changes what the users of its other indices get."""
        part.unaliased += names * removes
        SearchParser(part).queries.read(options.get("filter"))
        for name in names:
            self._part(name, "admin")
