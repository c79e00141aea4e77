"""The git broker, with its gate and secret scan on, beside FINOS git-proxy and beside no broker at all."""

from statistics import median

from tests.bench import git_proxy
from tests.bench.git_sides import stage
from tests.bench.measuring import Result, alternate

DIRECT = "direct to Gitea"
CLONE_ROUNDS = 9
TENTH, THOUSANDTH = range(6, 16), range(991, 1001)


def cloned(side, scans):
    side.clone()
    if scans:
        side.check_that_secrets_are_refused()
    return side


def pushes_of(*sides):
    return alternate(*(side.push for side in sides))


def beside_git_proxy(lab):
    staged = stage(lab)
    sides = [staged.ours(), staged.git_proxy(in_one_push=True), staged.git_proxy(in_one_push=False)]
    ours, theirs, in_two_pushes = pushes_of(*(cloned(side, scans=True) for side in sides))
    note = (
        "git-proxy approves by a plugin, in one push. By its own pre-receive hook, which takes two: "
        f"{median(in_two_pushes):.1f} ms, ratio {median(in_two_pushes) / median(ours):.2f}"
    )
    return Result(ours, theirs, "ms", git_proxy.NAME, 4.0, note=note)


def beside_a_direct_push(lab):
    ours, theirs = pushes_of(cloned(stage(lab).ours(), scans=True), cloned(stage(lab).direct(), scans=False))
    return Result(ours, theirs, "ms", DIRECT, 0.7)


def beside_a_direct_clone(lab):
    ours, theirs = alternate(stage(lab).ours().clone, stage(lab).direct().clone, rounds=CLONE_ROUNDS)
    return Result(ours, theirs, "ms", DIRECT, 0.95)


def thousandth_push(lab):
    """Gitea may slow down too, so direct pushes take turns with ours."""
    sides = [cloned(stage(lab).ours(), scans=True), cloned(stage(lab).direct(), scans=False)]
    taken = {}
    for number in range(1, THOUSANDTH.stop):
        for side in sides if number % 2 else reversed(sides):
            taken[side, number] = side.push(settle=number in TENTH or number in THOUSANDTH)
    ours, direct = ([[taken[side, number] for number in span] for span in (THOUSANDTH, TENTH)] for side in sides)
    late, early = map(median, direct)
    note = f"{DIRECT}: {early:.1f} ms at the tenth push, {late:.1f} ms at the thousandth, ratio {early / late:.2f}"
    return Result(*ours, "ms", "our tenth push", 1.0, note=note)


BENCHMARKS = {
    "git.push": beside_git_proxy,
    "git.direct": beside_a_direct_push,
    "git.clone": beside_a_direct_clone,
    "git.thousandth": thousandth_push,
}
