"""Objects that no action could name, by how each kind of target spells its own.

Each function takes a glob, and returns what is wrong and how to write it, or else None.
"""

import posixpath
import re
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from urllib.parse import unquote

from bastion.policy.verbs import Vocabulary
from protocols.settings.spelling import dotted_slip, list_slip, wildcard_slip, without_classes

# Kubernetes' built-in resources, each with its singular and its short name.
_NAMESPACED = {
    "configmaps": "configmap cm",
    "cronjobs": "cronjob cj",
    "daemonsets": "daemonset ds",
    "deployments": "deployment deploy",
    "endpoints": "endpoint ep",
    "endpointslices": "endpointslice",
    "events": "event ev",
    "horizontalpodautoscalers": "horizontalpodautoscaler hpa",
    "ingresses": "ingress ing",
    "jobs": "job",
    "leases": "lease",
    "limitranges": "limitrange limits",
    "networkpolicies": "networkpolicy netpol",
    "persistentvolumeclaims": "persistentvolumeclaim pvc",
    "poddisruptionbudgets": "poddisruptionbudget pdb",
    "pods": "pod po",
    "replicasets": "replicaset rs",
    "replicationcontrollers": "replicationcontroller rc",
    "resourcequotas": "resourcequota quota",
    "rolebindings": "rolebinding",
    "roles": "role",
    "secrets": "secret",
    "serviceaccounts": "serviceaccount sa",
    "services": "service svc",
    "statefulsets": "statefulset sts",
}
_CLUSTER_SCOPED = {
    "certificatesigningrequests": "certificatesigningrequest csr",
    "clusterrolebindings": "clusterrolebinding",
    "clusterroles": "clusterrole",
    "customresourcedefinitions": "customresourcedefinition crd crds",
    "mutatingwebhookconfigurations": "mutatingwebhookconfiguration",
    "nodes": "node no",
    "persistentvolumes": "persistentvolume pv",
    "priorityclasses": "priorityclass pc",
    "storageclasses": "storageclass sc",
    "validatingwebhookconfigurations": "validatingwebhookconfiguration",
}
_RESOURCES = {**_NAMESPACED, **_CLUSTER_SCOPED, "namespaces": "namespace ns"}
_PLURALS = {other: plural for plural, others in _RESOURCES.items() for other in others.split()}
_STREAMS = ("exec", "attach", "portforward", "proxy")
_SUBRESOURCES = (
    *("approval", "binding", "ephemeralcontainers", "eviction", "finalize"),
    *("log", "resize", "scale", "status", "token"),
)


def misplaced(name: str, vocabulary: Vocabulary) -> str | None:
    """Whether it is the object of another kind of target altogether."""
    if vocabulary.tabular and (name.startswith("/") or name.count(".") > 1):
        return "give [SCHEMA.]TABLE"
    if vocabulary.objects == "urls" and name[0] not in "/*":
        return "give a path that starts with /, with no method, scheme or host"
    if vocabulary.objects == "paths" and name[0] not in "/*" and name.strip("0123456789*?[]-"):
        return "give one absolute path, or one port"
    return None


def object_slip(name: str, vocabulary: Vocabulary, verbs: Collection[str]) -> str | None:
    """`verbs` are those that the entry is about."""
    if vocabulary.objects == "paths" and not misplaced(name, vocabulary):
        if name[0] == "/" and {"upload", "download"}.isdisjoint(verbs):
            return "is a path, which only the verbs upload and download have"
        if name[0].isdigit() and "forward" not in verbs:
            return "is a port, which only the verb forward has"
    if reason := misplaced(name, vocabulary):
        return (list_slip(name) if vocabulary.tabular else None) or f"is not an object there; {reason}"
    return _SLIPS[vocabulary.objects](name)


def _table(name: str) -> str | None:
    return dotted_slip(name) or ("has a slash; give [SCHEMA.]TABLE" if "/" in without_classes(name) else None)


def _path_or_port(name: str) -> str | None:
    if name[0] not in "/*":
        ports = [name] if re.fullmatch("[1-9][0-9]{0,4}", name) else map(str, range(1, 65536))
        if any(fnmatchcase(port, name) and int(port) < 65536 for port in ports):
            return None
        return 'is not a port; give one from 1 to 65535, or for a range a glob such as "80[0-9][0-9]"'
    if re.search(r"\$(\{|HOME\b|USER\b)|\{(user|login)\}", name):
        return "has a variable, which is not expanded; write the real path, or *"
    return _path(name)


def _path(name: str) -> str | None:
    bare = without_classes(name)
    if re.search(r"[,;]\s*([/*~]|$)|\{.*,.*\}", bare):
        return list_slip(name)
    if re.search(r"\s/", bare):
        return "has a space before a slash; give each path as an item, or write ? for a space that ends a name"
    if re.search(r"//|/\.\.?(/|$)", bare):
        plain = posixpath.normpath(re.sub("/+", "/", name)).rstrip("/") + "/" * name.endswith("/")
        return f"is not normalised, as every path is before it is matched; write {plain or '/'!r}"
    if bare.endswith("/%") or "/%/" in bare:
        return wildcard_slip(name)
    return None


def _url_path(name: str) -> str | None:
    bare = without_classes(name)
    if "://" in bare:
        return "has a scheme and a host; give the path alone"
    if re.search(r"\s/", bare) and bare[0] == "*":
        return "has a method; put that in `verbs`"
    if found := re.search(r"\?[^/?]*=|#", name) if re.search("[=#]", bare) else None:
        return f"has a query or a fragment; write {name[: found.start()]!r}, and use `matches` for the query"
    if (plain := re.sub(r"(?<=/)(\{\w+\}|<[\w:]+>|:\w+)(?![^/])", "*", name)) != name:
        return f"has a placeholder; write {plain!r}"
    # Only a slash that is part of a name stays escaped.
    if (plain := "%2F".join(map(unquote, re.split("%2[Ff]", name)))) != name:
        return f"has escapes, and paths are matched decoded; write {plain!r}"
    return _path(name)


def _index(name: str) -> str | None:
    if reason := list_slip(name) or wildcard_slip(name):
        return reason
    if name.startswith("_") or re.search(r'[<>:/\\"#\s]', without_classes(name)):
        return 'is not the name of an index; give the name alone, or "*" for all'
    return None


def _name(name: str) -> str | None:
    """A model, a tool, a prompt or a URI. Only a URI has a use for commas and escapes."""
    if "://" in name:
        return list_slip(name) if re.search(r"[,;](\s|[\w+.-]+://)", without_classes(name)) else None
    return list_slip(name) or (None if re.search("%[0-9A-Fa-f]{2}", name) else wildcard_slip(name))


def _resource(name: str) -> str | None:
    if reason := list_slip(name) or wildcard_slip(name):
        return reason
    namespace, *parts = without_classes(name).split("/")
    if not namespace and parts[0].lower() not in (*_RESOURCES, *_PLURALS, "api", "apis"):
        # A custom resource, or a path that names no resource.
        return _path(name) or (f"ends with a slash; write {name.rstrip('/')!r}" if parts[1:] == [""] else None)
    if not parts and not re.search("[*?]", namespace):
        plural = _PLURALS.get(name.lower(), name.lower())
        return f"has no slash; write {('/' if plural in _CLUSTER_SCOPED else '*/') + plural!r}, or NAMESPACE/RESOURCE"
    if (plain := _as_in_requests(name)) != name:
        return f"is not how a request names it; write {plain!r}"
    if not namespace and parts[0] in ("api", "apis"):
        return "is a path of the API; write NAMESPACE/RESOURCE"
    if len(parts) > 2 or not all(parts) or not re.fullmatch(r"[a-z0-9*?-]*", namespace):
        return "is not an object there; write NAMESPACE/RESOURCE[/SUBRESOURCE], or /RESOURCE if it is cluster-scoped"
    return _resource_parts(namespace, *parts) if parts else None


def _as_in_requests(name: str) -> str:
    """In lower case, in the plural, and without the API group."""
    parts = [part.strip() for part in name.lower().split("/")]
    if len(parts) > 1:
        resource = parts[1].partition(".")[0]
        parts[1] = _PLURALS.get(resource, resource)
    return "/".join(parts)


def _resource_parts(namespace: str, resource: str, part: str = "") -> str | None:
    if (stream := part or resource) in _STREAMS:
        return f"names a verb; put {stream} in `verbs`, and end the object with the resource"
    if re.fullmatch(r"v\d+((alpha|beta)\d+)?", resource):
        return "has an API group and version; write NAMESPACE/RESOURCE"
    if not namespace and resource in _NAMESPACED:
        return f"is in a namespace; write '*/{resource}' for all of them"
    if namespace.strip("*") and resource in _CLUSTER_SCOPED:
        return f"is in no namespace; write '/{resource}'"
    known = () if resource in ("secrets", "configmaps") else _SUBRESOURCES
    if part and resource in _RESOURCES and not any(fnmatchcase(each, part) for each in known):
        right = f"{namespace}/{resource}" + "/log" * (part == "logs")
        return f"names no subresource, and a resource's own name is not part of an object; write {right!r}"
    return None


_SLIPS: dict[str, Callable[[str], str | None]] = {
    "paths": _path_or_port,
    "tables": _table,
    "urls": _url_path,
    "indices": _index,
    "resources": _resource,
    "names": _name,
}
