"""Going back to an earlier copy of an instance that is not lost. Its holder stops it, and only then is it handed on."""

from msgspec.structs import replace

from meshctl.model.programs import Instance, Recall
from meshctl.sched.tick import Explanation, Tick, member_keys


def serve_recalls(tick: Tick, name: str) -> None:
    for _, instance in sorted(tick.doc.replicas_of(name).items()):
        if instance.recall is None:
            continue
        if instance.active or instance.ident in tick.doc.move_of:
            text = f"{instance.ident} goes back to an earlier copy once {instance.holder} has stopped it"
            tick.blocked(name, Explanation("waiting", "recall", text.__str__, instance.holder))
        else:
            _serve(tick, instance, instance.recall)


def _serve(tick: Tick, instance: Instance, recall: Recall) -> None:
    doc, id, origin = tick.doc, instance.ident, recall.origin
    copies = doc.copies_of(id).get(recall.member, ()) if doc.is_up(recall.member) else ()
    which = f"the {'standby ' * bool(origin.instant)}copy from epoch {origin.epoch} on {recall.member}"
    if any(copy.intact and (copy.lineage, copy.epoch) == (origin.lineage, origin.epoch) for copy in copies):
        new = instance.restarted_on(recall.member, doc.next_epoch(instance), origin)
        text = f"by an operator's word, {id} starts on {which}; epoch {instance.epoch} is kept on {instance.holder}"
    else:
        new, text = replace(instance, recall=None), f"{id} keeps its state, as {which} is no longer at hand"
    edit = tick.edit(new).expect(*member_keys(recall.member))
    tick.happened(edit, "recovered", text, (instance.program,), new.holder)
    tick.stage(edit)
