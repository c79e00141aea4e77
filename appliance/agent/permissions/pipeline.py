"""The nine layers, in order. A layer refuses by raising, or adds holds that only a person can lift."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from appliance.agent.conversation import ToolUse
from appliance.agent.executor import Confinement
from appliance.agent.permissions import admission, globs, law, review, rules, sandboxing
from appliance.agent.permissions.configuration import LOOSENESS, Effective, effective
from appliance.agent.permissions.consent import MOST_PATHS_RECORDED, Consent, about
from appliance.agent.permissions.hooks import Hooks
from appliance.agent.permissions.occasion import Occasion, Outcome
from appliance.agent.permissions.schema import HookEvent
from appliance.agent.permissions.verdicts import Call, Ground, Layer, Refusal
from appliance.agent.records import Posture
from appliance.agent.tools.base import Action, Conditions, Result, Tool
from appliance.audit.events.agent import AgentTool
from appliance.errors import ApplianceError

_BASELINE = {
    "write": "Changing a file needs approval.",
    "shell": "Running a command needs approval.",
    "external": "Calling a tool of another program needs approval.",
}


class _Passage(Struct):
    """How far a call has come, for the record of one that stops."""

    use: ToolUse
    layer: Layer = "admission"
    tool: str = ""
    paths: tuple[str, ...] = ()


def _told(error: Exception) -> str:
    return str(error) if isinstance(error, ApplianceError) else f"{type(error).__name__}: {error}"


class Pipeline:
    _hooks: Hooks

    def __init__(self, occasion: Occasion, configured: Effective, first_law: law.Law) -> None:
        self._occasion, self._effective = occasion, configured
        self._rules = rules.load(occasion)
        self._consent = Consent(occasion, configured.sandbox_mode)
        self.mode = occasion.settings.mode
        self.sandbox_mode = configured.sandbox_mode
        self.advice = list(first_law.advice)
        self.offered = [tool for tool in occasion.tools if not admission.exclusion(tool, occasion.settings, configured)]

    @classmethod
    async def open(cls, occasion: Occasion) -> "Pipeline":
        configured, first_law = await effective(occasion), await law.read(occasion)
        if first_law.fault:
            occasion.warn(first_law.fault)
        pipeline = cls(occasion, configured, first_law)
        pipeline._hooks = await Hooks.open(occasion, pipeline._confinement)
        return pipeline

    @property
    def posture(self) -> Posture:
        return min(self._effective.permission_posture, self._occasion.loosest(), key=LOOSENESS.__getitem__)

    async def submit(self, prompt: str) -> str:
        return await self._hooks.submit(prompt)

    def is_observed(self, event: HookEvent) -> bool:
        return self._hooks.has(event)

    async def observe(self, event: HookEvent, **facts: Any) -> None:
        """For all but `tool_call_after`, which `call` fires."""
        await self._hooks.observe(event, None, facts)

    async def call(
        self, use: ToolUse, on_action: Callable[[Tool, Action], None], on_output: Callable[[str], None]
    ) -> Outcome:
        passage = _Passage(use)
        try:
            call = await self._admit(passage, use)
            passage.layer = "hooks"
            said = await self._hooks.before(call)
            if said.input != use.input:
                call = await self._admit(passage, replace(use, input=said.input))
            on_action(call.tool, call.action)
            ground, conditions, in_force = await self._decide(passage, call, said.holds)
            if call.script is not None:
                conditions = replace(conditions, env=await self._hooks.environment(call))
            await self._record(passage, ground, "ran")
        except Refusal as refusal:
            return await self._stop(passage, refusal)
        except Exception as error:
            reason = f"The call could not be judged and recorded ({_told(error)}). Tell the user."
            return await self._stop(passage, Refusal(Ground(passage.layer, "error", reason)))
        result, elevated = await self._execute(call, replace(conditions, on_output=on_output), in_force)
        if said.context:
            result = replace(result, output="\n\n".join([result.output, *(f"[hook] {text}" for text in said.context)]))
        return Outcome(result, "ran", ground.layer, ground.rule, elevated)

    async def _admit(self, passage: _Passage, use: ToolUse) -> Call:
        occasion, name = self._occasion, use.name.casefold()
        passage.layer = "admission"
        tool = next((tool for tool in occasion.tools if tool.spec.name == use.name), None) or next(
            (tool for tool in occasion.tools if name in (tool.spec.name, *tool.aliases)), None
        )
        if tool is None:
            names = ", ".join(tool.spec.name for tool in self.offered) or "none"
            raise Refusal(Ground("admission", "unknown_tool", f"There is no such tool. The tools are: {names}."))
        passage.tool = tool.spec.name
        if excluded := admission.exclusion(tool, occasion.settings, self._effective):
            raise Refusal(excluded)
        try:
            call = await admission.prepare(use, tool, occasion.executor)
        except admission.Unfit as unfit:
            # Why an edit does not fit would tell what is in a file that may not be read.
            rules.judge_reading(await rules.with_links(self._rules, occasion), unfit.read)
            raise
        passage.paths = call.action.paths
        return call

    async def _decide(self, passage: _Passage, call: Call, holds: list[Ground]) -> tuple[Ground, Conditions, law.Law]:
        occasion, kind = self._occasion, call.tool.kind
        executor = occasion.executor
        passage.layer = "rules"
        typed = await rules.with_links(self._rules, occasion)
        if call.script is not None:
            reads = await admission.with_links(executor, call.reads) if any(r.paths for r in typed) else call.reads
            call = replace(call, reads=reads, writes=await admission.with_links(executor, call.writes))
        posture = self.posture
        baseline = Ground("baseline", kind, _BASELINE.get(kind, ""))
        found = rules.judge(typed, call)
        cleared = baseline if kind == "read" else found.cleared

        passage.layer = "auto_review"
        floor, suspicions = review.screen(call, self._effective.blocks, executor.root)
        suspicions = found.suspicions + suspicions
        holds = suspicions + holds + found.holds + floor
        if posture == "full_access":
            if suspicions:
                reason = " ".join(each.reason for each in suspicions)
                raise Refusal(replace(suspicions[0], reason=f"{reason} Write it out plainly, in simple commands."))
            holds, cleared = [], cleared or Ground("baseline", "full_access")
        elif posture == "auto_review" and not cleared and not holds and not self._consent.remembers(call, baseline):
            guards_reads = bool(rules.unreadable(typed, "deny", "ask"))
            cleared = await review.clearance(call, occasion, guards_reads)
            cleared = cleared or await review.by_model(call, occasion, self.sandbox_mode)

        last, confinement, in_force = await self._law_and_sandbox(passage, call, typed, posture)
        holds = last + holds + ([] if cleared else [baseline])
        if holds:
            passage.layer = "human"
            cleared = await self._consent.obtain(call, holds)
            # A person may take minutes, in which the law may change.
            again, confinement, in_force = await self._law_and_sandbox(passage, call, typed, posture)
            if new := [hold for hold in again if hold not in last]:
                raise Refusal(replace(new[0], reason=f"{new[0].reason} This is new since the approval. Try again."))
        passage.layer = "sandbox"
        asked = {hold.rule for hold in holds}
        actions = ("deny",) if posture == "full_access" else ("deny", "ask")
        hidden = rules.unreadable([rule for rule in typed if rule.name not in asked], *actions)
        conditions = Conditions(confinement, may_read=lambda path: not (hidden and globs.guarded(hidden, [path])))
        return cleared or baseline, conditions, in_force

    async def _law_and_sandbox(
        self, passage: _Passage, call: Call, typed: list[rules.Rule], posture: Posture
    ) -> tuple[list[Ground], Confinement, law.Law]:
        occasion = self._occasion
        passage.layer = "law"
        in_force = law.Law() if call.tool.kind == "read" else await law.read(occasion)
        holds = law.judge(in_force, call, posture)
        passage.layer = "sandbox"
        confinement = sandboxing.confinement(self._effective, in_force, rules.unwritable(typed))
        holds += await sandboxing.holds(call, confinement, in_force, occasion, asks=posture != "full_access")
        return holds, confinement, in_force

    async def _confinement(self) -> Confinement:
        return sandboxing.confinement(self._effective, await law.read(self._occasion), rules.unwritable(self._rules))

    async def _execute(self, call: Call, conditions: Conditions, in_force: law.Law) -> tuple[Result, bool]:
        elevated = False
        try:
            result = await call.action.perform(conditions)
            if result.sandbox_denied and (wider := sandboxing.elevated(conditions.confinement, in_force)):
                offer = f"The sandbox stopped this command ({result.sandbox_denied}). Run it again {wider[1]}?"
                agreed = await self._consent.elevation(call, offer, self.posture != "full_access")
                if elevated := agreed and await law.read(self._occasion) == in_force:
                    result = await call.action.perform(replace(conditions, confinement=wider[0]))
            if result.sandbox_denied:
                why = in_force.fault or "Stay within it, or ask the user to widen sandbox_mode or sandbox_network."
                note = f"Stopped (layer sandbox, rule {conditions.confinement.mode}): {result.sandbox_denied}. {why}"
                result = replace(result, output=f"{result.output}\n{note}")
        except Exception as error:
            result = Result(_told(error), failed=True)
        try:
            await self._hooks.after(
                call, exit_code=result.exit_code, tool_success=not result.failed, tool_result=result.output
            )
        except Exception as error:
            self._occasion.warn(f"a tool_call_after hook failed: {_told(error)}")
        return result, elevated

    async def _stop(self, passage: _Passage, refusal: Refusal) -> Outcome:
        try:
            await self._record(passage, refusal.ground, refusal.decision)
        except Exception as error:
            self._occasion.warn(f"a refused call could not be recorded: {_told(error)}")
        return Outcome(Result(str(refusal), failed=True), refusal.decision, refusal.ground.layer, refusal.ground.rule)

    async def _record(self, passage: _Passage, ground: Ground, decision: str) -> None:
        await self._occasion.record(
            AgentTool(
                **about(self._occasion, passage.use, passage.tool, ground),
                outcome="allow" if decision == "ran" else "deny",
                decision=decision,
                posture=self.posture,
                sandbox_mode=self.sandbox_mode,
                paths=list(passage.paths[:MOST_PATHS_RECORDED]),
            )
        )
