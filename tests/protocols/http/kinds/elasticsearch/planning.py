"""Plans a request in this process, with the stand-in's indices."""

import asyncio
import json

from protocols.contract import FieldMasks
from protocols.http.kinds.elasticsearch.endpoints import endpoint_of
from protocols.http.kinds.elasticsearch.indices import IndexResolver
from protocols.http.kinds.elasticsearch.plans import plan_for
from protocols.http.kinds.elasticsearch.requests import ParsedRequest
from protocols.http.model import Request
from tests.protocols.http.kinds.elasticsearch.stand_in import described
from tests.protocols.http.kinds.elasticsearch.support import FIELDS

MASKS = FieldMasks(tuple(FIELDS.items()), searchable=frozenset({"document", "name"}))


class Target:
    async def look_up(self, request):
        return 200, json.dumps(described(request.segments[0])).encode()


def plan(line, body="", fields=MASKS, media="application/json"):
    method, target = line.split(" ", 1)
    content = body if isinstance(body, str) else json.dumps(body)
    request = Request(method, *target.partition("?")[::2], [("content-type", media)], content.encode())
    return asyncio.run(plan_for(ParsedRequest(None, request, endpoint_of(request)), IndexResolver(Target()), fields))
