"""Ray's own launcher and autoscaler, with a record in place of each machine's SSH server."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import yaml

HOME = "/home/ray"


class Machine:
    """Ray takes this for `subprocess`. It runs nothing, and copies what rsync would to `home`."""

    DEVNULL = subprocess.DEVNULL

    def __init__(self, home):
        self.home = home
        self.commands = []
        home.mkdir()

    def check_call(self, command, **_):
        if command[0] == "rsync":
            source, target = Path(command[-2]), self.home / command[-1].partition("~/")[2]
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                ignored = shutil.ignore_patterns("__pycache__", ".*")
                shutil.copytree(source, target, ignore=ignored, dirs_exist_ok=True)
            else:
                shutil.copy(source, target)
        else:
            self.commands.append(shlex.split(command[-1])[0])

    def check_output(self, command, **_):
        self.check_call(command)
        answers = {
            "command -v docker": "/usr/bin/docker",
            ".State.Running": "false",
            ".Config.Env": json.dumps([f"HOME={HOME}"]),
            "printenv HOME": HOME,
            ".Runtimes": "map[nvidia:{nvidia-container-runtime}]",
            "/proc/meminfo": "MemAvailable: 60000000 kB",
        }
        return next(text for asked, text in answers.items() if asked in self.commands[-1]).encode()

    def command(self, text):
        (found,) = [command for command in self.commands if text in command]
        return found

    def replay(self):
        """Run here what Ray ran in the container, and return the calls that it made to programs.

        Each program is a shell function that writes its call down, so nothing is installed, and
        Ray is neither started nor stopped.
        """
        # Like Ubuntu's, this file ends early unless the shell is interactive.
        (self.home / ".bashrc").write_text("case $- in *i*) ;; *) return;; esac\n")
        functions = "".join(
            f'{name}() {{ echo "{name} $* [$RAYGGE_STORAGE]" >> ~/calls; {output}; }}; '
            f"export -f {name}; "
            for name, output in {
                "pip": '[ "$1" != list ] || printf "mlflow==3.18.2\\ntorch==2.13.0+cpu\\n"',
                **dict.fromkeys(["uv", "sudo", "ray", "raygge"], ":"),
            }.items()
        )
        for command in self.commands:
            if "docker exec -it" in command and "ray stop" not in command:
                inner = shlex.split(command[command.index("docker exec") : -1])[-1]
                subprocess.run(
                    ["bash", "-c", functions + inner.replace(HOME, str(self.home))],
                    env={"HOME": str(self.home), "PATH": "/usr/bin:/bin"},
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    start_new_session=True,
                    check=True,
                )
        return (self.home / "calls").read_text().splitlines()


def ray_up(path, head):
    """Do what `ray up` does, and return the config that it resolved."""
    from ray.autoscaler._private import commands

    config = commands._bootstrap_config(yaml.safe_load(path.read_text()), no_config_cache=True)
    commands.try_logging_config(config)
    commands.get_or_create_head_node(config, str(path), False, False, True, None, _runner=head)
    return config


class Autoscaler:
    """The parts of the head's autoscaler that call AWS. HOME must be the head's."""

    def __init__(self):
        from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
        from ray.autoscaler.v2.instance_manager.config import FileConfigReader
        from ray.autoscaler.v2.instance_manager.node_provider import NodeProviderAdapter

        reader = FileConfigReader(Path.home() / "ray_bootstrap_config.yaml")
        self.config = reader.get_cached_autoscaling_config()
        name = self.config.get_config("cluster_name")
        self.provider = AWSNodeProvider(self.config.get_provider_config(), name)
        self._adapter = NodeProviderAdapter(self.provider, reader)

    def launch(self):
        self._adapter._launch_nodes_by_type("gpu", 1, "request")
        assert self._adapter.poll_errors() == []
        (instance,) = self.provider.non_terminated_nodes({"ray-node-type": "worker"})
        return instance

    def install(self, instance, worker):
        from ray.autoscaler.v2.instance_manager.ray_installer import RayInstaller
        from ray.core.generated.instance_manager_pb2 import Instance

        installer = RayInstaller(self.provider, self.config, process_runner=worker)
        installer.install_ray(Instance(cloud_instance_id=instance, instance_type="gpu"), "10.0.0.1")
