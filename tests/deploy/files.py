"""What the files in deploy/ say, read by their own tools wherever one runs without an engine."""

import json
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.programs import output_of, program

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "helm" / "ipa-helper"
UNIT = DEPLOY / "systemd" / "ipa-helper.service"


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    directory: str
    mounts: dict[str, str]  # writable folder -> its volume


def instructions(stage):
    """The Dockerfile's (keyword, rest) pairs for a stage, with those that it inherits."""
    stages = {}
    for line in (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").splitlines():
        keyword, _, rest = line.partition(" ")
        if keyword == "FROM":
            base, _, name = rest.partition(" AS ")
            current = stages[name or None] = list(stages.get(base, []))
        elif keyword.isupper():
            current.append((keyword, rest))
    return stages[stage]


def image(stage=None):
    steps = instructions(stage)
    environment = dict(rest.split("=", 1) for keyword, rest in steps if keyword == "ENV")
    del environment["PATH"]
    last = dict(steps)
    return Launch(json.loads(last["CMD"]), environment, last["WORKDIR"], {})


def compose_services():
    command = [program("docker-compose"), "--file", DEPLOY / "compose.yaml", "--profile", "*"]
    return json.loads(output_of(*command, "config", "--format", "json"))["services"]


def compose_launch(service):
    base = image(service["build"].get("target"))
    return Launch(
        service.get("entrypoint") or base.command,
        base.environment | service.get("environment", {}),
        service.get("working_dir", base.directory),
        {mount["target"]: mount.get("source", "anonymous") for mount in service["volumes"]},
    )


def chart(**values):
    """The rendered objects by kind, with " of Ray" after that of the cluster's own policy."""
    command = [program("helm"), "template", "ipa-helper", CHART, "--values", "-"]
    rendered = output_of(*command, input=json.dumps({"image": "ipa-attribution"} | values))
    return {
        item["kind"] + " of Ray" * item["metadata"]["name"].endswith("-ray"): item
        for item in yaml.safe_load_all(rendered)
    }


def container_of(objects):
    (container,) = objects["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    return container


def pod_launch(container):
    base = image()
    return Launch(
        container.get("command", base.command),
        base.environment | {item["name"]: item["value"] for item in container["env"] or ()},
        base.directory,
        {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]},
    )


def unit_launch():
    pairs = [line.partition("=")[::2] for line in UNIT.read_text().splitlines()]
    last = dict(pairs)
    return Launch(
        last["ExecStart"].split(),
        dict(value.split("=", 1) for key, value in pairs if key == "Environment"),
        last["WorkingDirectory"],
        {
            f"/var/lib/{last['StateDirectory']}": "state",
            f"/var/cache/{last['CacheDirectory']}": "cache",
        },
    )
