from protocols.registry.launcher import Launcher


class ToyLauncher(Launcher):
    socket_name = "toy.sock"
    help = "For a toy it gets TOY_SOCKET."

    def variables(self):
        return {"TOY_SOCKET": str(self.folder / self.socket_name)}
