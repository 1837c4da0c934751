"""Which image an instance runs. It keeps the one that it first started on, until the program names another."""

from meshctl.model.process import Image
from meshctl.model.programs import Instance, Program
from meshctl.sched.worker.actions import LocalState, ObtainImage


def wanted_image(program: Program, instance: Instance) -> Image | None:
    if (name := program.spec.image) is None:
        return None
    return instance.image if instance.image and instance.image.name == name else Image(name)


def obtaining(program: Program, instance: Instance) -> ObtainImage | None:
    if (wanted := wanted_image(program, instance)) is None:
        return None
    spec = program.spec
    return ObtainImage(instance.ident, wanted, needs_state_path=spec.migrate != "stateless" and not spec.state_path)


def image_at_hand(has: LocalState, program: Program, instance: Instance) -> Image | None:
    asked, found = has.images.get(instance.ident, (None, None))
    return found if asked and asked == obtaining(program, instance) else None


def awaits_image(program: Program, instance: Instance) -> bool:
    """Whether it has yet to be known that there is such an image."""
    return bool((wanted := wanted_image(program, instance)) and not wanted.id)


def image_to_keep(has: LocalState, program: Program, instance: Instance) -> Image | None:
    if awaits_image(program, instance):
        return image_at_hand(has, program, instance) or instance.image
    return instance.image if program.spec.image else None
