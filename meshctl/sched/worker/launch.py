"""A program's spec as the command that one instance runs."""

from collections.abc import Iterable, Mapping

from meshctl.model.copies import state_path
from meshctl.model.process import Image, Launch
from meshctl.model.programs import Instance, Program, instance_id
from meshctl.model.spec import Ready, Spec
from meshctl.model.variables import SETUP_DIR, TASK, VARIABLE, VARIABLES_FILE, VARIABLES_IN_STATE, port_variable
from meshctl.sched.worker.images import wanted_image
from meshctl.sched.worker.ranks import rank_variables

SETUP = "@setup-"  # begins the id of a setup's entry in the keeper


def launch_of(
    program: Program, instance: Instance, data_dir: str, image: Image | None = None, setup_dir: str | None = None
) -> Launch:
    """`image` and `setup_dir` are the program's, as the member has them."""
    spec, ports = program.spec, ports_of(program.spec, instance)
    state_dir, image = state_path(data_dir, instance.ident), image or wanted_image(program, instance)
    variables = {
        "MESH_STATE_DIR": spec.fixed_state_path or state_dir,
        "MESH_PROGRAM": program.name,
        "MESH_INDEX": str(instance.index),
        "MESH_MEMBER": instance.holder or "",
        "MESH_EPOCH": str(instance.fencing_token),
        **{port_variable(name): str(port) for name, port in ports.items()},
        **(rank_variables(instance) if spec.lockstep else {}),
        **({SETUP_DIR: setup_dir} if setup_dir else {}),
        **({VARIABLES_FILE: f"{spec.fixed_state_path}/{VARIABLES_IN_STATE}"} if spec.keeps_memory else {}),
        **({} if spec.task is None else {TASK: str(spec.task)}),
    }
    return Launch(
        id=instance.ident,
        lineage=instance.lineage,
        epoch=instance.epoch,
        generation=program.generation,
        command=expand_all(spec.command, variables),
        env={name: expand(value, variables) for name, value in spec.env.items()} | variables,
        cwd=expand(spec.cwd, variables) if spec.cwd else _default_cwd(spec, image, variables["MESH_STATE_DIR"]),
        user=spec.user,
        ready=spec.ready and _ready(spec.ready, ports, variables),
        ready_timeout=spec.ready_timeout,
        stop_signal=spec.stop_signal,
        stop_timeout=spec.stop_timeout,
        job=spec.kind == "job" or spec.lockstep,
        max_restarts=0 if spec.lockstep else spec.max_restarts,
        round=instance.call.round if spec.lockstep and instance.call else 0,
        fence_s=instance.fence_s,
        cpu_limit=spec.cpu_limit,
        mem_limit=spec.mem_limit,
        feeds=tuple(instance_id(name, instance.index) for name in spec.feeds),
        on_owner=spec.on_owner,
        needs=program.needs,
        stop_scope=spec.stop_scope,
        env_file=spec.env_file and expand(spec.env_file, variables),
        unhealthy_after=spec.unhealthy_after,
        state_path=spec.fixed_state_path,
        state_dir=spec.fixed_state_path and state_dir,
        image=image,
        setup_dir=setup_dir,
        time_limit=spec.time_limit,
        spent=instance.spent_by(program),
        keeps_memory=spec.keeps_memory,
        may_begin_again=spec.keeps_memory and spec.on_loss == "replace" and not spec.standbys,
        confined=program.belongs_to is not None,
    )


def setup_launch(program: Program, instance: Instance, name: str, setup_dir: str, files: str) -> Launch:
    """It runs in `files`, a copy of the folder. Values that speak of the instance are kept from it."""
    spec = program.spec
    variables = {SETUP_DIR: setup_dir, "MESH_MEMBER": instance.holder or ""}
    env = {key: expanded for key, text in spec.env.items() if not VARIABLE.search(expanded := expand(text, variables))}
    in_state = ("${", *([f"{spec.state_path}/"] if spec.state_path else []))
    return Launch(
        id=f"{SETUP}{name}:0",
        lineage=instance.lineage,
        epoch=instance.epoch,
        generation=program.generation,
        command=expand_all(spec.setup, variables),
        env=env | variables | {"MESH_STATE_DIR": files},
        cwd=files,
        user=spec.user,
        stop_timeout=0.0,
        job=True,
        max_restarts=0,
        cpu_limit=spec.cpu_limit,
        mem_limit=spec.mem_limit,
        on_owner=spec.on_owner,
        needs=program.needs,
        env_file=None if not spec.env_file or any(part in spec.env_file for part in in_state) else spec.env_file,
        setup_dir=setup_dir,
        setup_for=instance.ident,
        confined=program.belongs_to is not None,
    )


def ports_of(spec: Spec, instance: Instance) -> dict[str, int]:
    """Without the "auto" ports that its holder has yet to pick."""
    found = {name: instance.ports.get(name) if port == "auto" else port for name, port in spec.ports.items()}
    return {name: port for name, port in found.items() if port is not None}


def expand(text: str, variables: Mapping[str, str]) -> str:
    return VARIABLE.sub(lambda match: variables.get(match[1], match[0]), text)


def expand_all(texts: Iterable[str], variables: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(expand(text, variables) for text in texts)


def _default_cwd(spec: Spec, image: Image | None, state: str) -> str:
    runs_its_files = spec.files and spec.command
    return image.workdir if image and image.workdir not in ("", "/") and not runs_its_files else state


def _ready(ready: Ready, ports: Mapping[str, int], variables: Mapping[str, str]) -> Ready:
    return Ready(
        tcp=ports.get(ready.tcp) if isinstance(ready.tcp, str) else ready.tcp,
        http=ready.http and expand(ready.http, variables),
        command=ready.command and expand_all(ready.command, variables),
    )
