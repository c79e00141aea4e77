"""The git broker, with its gate and secret scan on, beside FINOS git-proxy and beside no broker at all."""

from statistics import median

from tests.bench import git_proxy
from tests.bench.git_sides import stage
from tests.bench.measuring import Result, alternate

DIRECT = "direct to Gitea"
CLONE_ROUNDS = 9


def cloned(side, scans):
    side.clone()
    if scans:
        side.check_that_secrets_are_refused()
    return side


def pushes_of(*sides):
    return alternate(*(side.push for side in sides))


def beside_git_proxy(lab):
    """Upstream is `git http-backend`. Gitea alone takes over a quarter of git-proxy's time, so it is in the note."""
    staged = stage(lab)
    sides = [
        *(staged.ours(gitea=False), staged.git_proxy(True, gitea=False), staged.git_proxy(False, gitea=False)),
        *(staged.ours(gitea=True), staged.git_proxy(True, gitea=True)),
    ]
    ours, theirs, *others = pushes_of(*(cloned(side, scans=True) for side in sides))
    in_two_pushes, ours_to_gitea, theirs_to_gitea = map(median, others)
    note = (
        f"with Gitea upstream, {ours_to_gitea:.0f} ms against {theirs_to_gitea:.0f} ms, "
        f"ratio {theirs_to_gitea / ours_to_gitea:.2f}. git-proxy approves by a plugin, in one push; by its own "
        f"pre-receive hook, which takes two: {in_two_pushes:.0f} ms, ratio {in_two_pushes / median(ours):.2f}"
    )
    return Result(ours, theirs, "ms", git_proxy.NAME, 4.0, note=note)


def beside_a_direct_push(lab):
    ours, theirs = pushes_of(cloned(stage(lab).ours(), scans=True), cloned(stage(lab).direct(), scans=False))
    return Result(ours, theirs, "ms", DIRECT, 0.7)


def beside_a_direct_clone(lab):
    ours, theirs = alternate(stage(lab).ours().clone, stage(lab).direct().clone, rounds=CLONE_ROUNDS)
    return Result(ours, theirs, "ms", DIRECT, 0.95)


def thousandth_push(lab):
    """To `git http-backend`, which hides least. An old repository and a young one take turns, so drift hits both."""
    sides = []
    for make, scans in ((stage(lab).ours, True), (stage(lab).direct, False)):
        for earlier in (990, 1):
            sides.append(cloned(make(gitea=False), scans))
            sides[-1].age(earlier)
    old, young, *direct = pushes_of(*sides)
    late, early = map(median, direct)
    note = f"direct: {early:.1f} ms at the tenth push, {late:.1f} ms at the thousandth, ratio {early / late:.2f}"
    return Result(old, young, "ms", "our tenth push", 1.0, note=note)


BENCHMARKS = {
    "git.push": beside_git_proxy,
    "git.direct": beside_a_direct_push,
    "git.clone": beside_a_direct_clone,
    "git.thousandth": thousandth_push,
}
