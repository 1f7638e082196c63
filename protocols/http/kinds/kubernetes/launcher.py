import json

from protocols.registry.launcher import Launcher


class KubernetesLauncher(Launcher):
    """The default launcher, with a kubeconfig that leads kubectl and its like to the tunnel."""

    def variables(self) -> dict[str, str]:
        name, variables = self.target, super().variables()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": {"server": variables["TUNNEL_URL"]}}],
            "contexts": [{"name": name, "context": {"cluster": name}}],
        }
        (path := self.folder / "kubeconfig").write_text(json.dumps(config))
        return {**variables, "KUBECONFIG": str(path)}
