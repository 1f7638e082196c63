"""Finds the objects in a policy that no Kubernetes request could name."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from protocols.settings.spelling import list_slip, path_slip, wildcard_slip, without_classes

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


def resource_slip(name: str, verbs: Collection[str]) -> str | None:
    if reason := list_slip(name) or wildcard_slip(name):
        return reason
    namespace, *parts = without_classes(name).split("/")
    if not namespace and parts[0].lower() not in (*_RESOURCES, *_PLURALS, "api", "apis"):
        # A custom resource, or a path that names no resource.
        return path_slip(name) or (f"ends with a slash; write {name.rstrip('/')!r}" if parts[1:] == [""] else None)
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
