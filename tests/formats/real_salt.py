"""Salt's own loader, state compiler and scheduler, in this process and on a simulated clock."""

import copy
import functools
import random
from datetime import datetime, timedelta
from types import SimpleNamespace
from unittest import mock

import salt.config
import salt.modules.schedule
import salt.state
import salt.template
import salt.utils.schedule
from dateutil import parser

START, STEP, STEPS = datetime(2030, 1, 4, 0, 30), timedelta(minutes=30), 4 * 48  # from a Friday
WHENS = {"tea": "4:00pm"}
_parse = functools.cache(lambda text, today: parser.parse(text, default=today))


class SaltFailed(Exception):
    """Salt could not read the file, refused a state, or raised an exception in a poll."""


class Functions(dict):
    def __init__(self, functions):
        super().__init__(functions)
        self.pack = {"__context__": {}}

    def missing_fun_string(self, name):
        return "missing"


class Salt:
    def __init__(self, root):
        self.root = root
        (root / "cache" / "proc").mkdir(parents=True)
        self.opts = copy.deepcopy(dict(salt.config.DEFAULT_MINION_OPTS)) | {
            "id": "test",
            "__role": "test",  # so that it sends no return to a minion's event bus
            "transport": "tcp",  # so that it keeps our functions
            "file_client": "local",
            "file_roots": {"base": [str(root)]},
            "pillar_roots": {"base": []},
            "cachedir": str(root / "cache"),
            "extension_modules": str(root / "cache" / "extensions"),
            "grains": {"whens": WHENS, "os": "Linux", "os_family": "Linux", "kernel": "Linux"},
            "run_schedule_jobs_in_background": False,
        }
        with mock.patch("salt.loader.grains", return_value=self.opts["grains"]):  # it uses DNS
            self.highstate = salt.state.HighState(dict(self.opts), initial_pillar={"a": 1})

    def read(self, kind, path):
        """Return the schedule that Salt has after it has read or applied a file."""
        try:
            if kind == "config":
                return salt.config._read_conf_file(str(path))["schedule"]
            if kind == "states":
                return self._apply(path)
            renderers = self.highstate.state.rend
            return salt.template.compile_template(str(path), renderers, "jinja|yaml", [], [])[
                "schedule"
            ]
        except Exception as error:
            raise SaltFailed(repr(error)) from error

    def _apply(self, path):
        state, schedule = self.highstate.state, {}
        high, errors = self.highstate.render_state(str(path), "base", set(), None, local=True)
        high, more = state.reconcile_extend(high)
        if errors := errors + more + state.verify_high(high):
            raise SaltFailed(errors)
        chunks, errors = state.compile_high_data(high)
        for chunk in (each for each in chunks if each["state"] == "schedule"):
            if f"schedule.{chunk['fun']}" not in state.states:
                errors.append(f"no state function {chunk['fun']}")
            elif chunk["fun"] == "present":
                keys = {k: v for k, v in chunk.items() if k not in ("name", "fun")}
                item = salt.modules.schedule.build_schedule_item(chunk["name"], **keys)
                errors += [item["comment"]] if item.get("result") is False else []
                schedule[chunk["name"]] = item
        if errors:
            raise SaltFailed(errors)
        return schedule

    def calls(self, schedule, *, loop_interval=1, polls=(0.3, 1.3, 2.3)):
        """Return the step, arguments and keywords of each call to demo.work, over four days."""
        calls, clock = [], SimpleNamespace(step=0, today=None)

        def work(*args, **kwargs):
            kwargs = {key: kwargs[key] for key in kwargs if not key.startswith("__pub_")}
            calls.append((clock.step, list(args), kwargs))

        functions = Functions({"demo.work": work, "demo.other": lambda: None})
        # Every minion has a job of its own, which takes on the schedule's settings.
        if isinstance(schedule, dict):
            schedule = {**schedule, "mine": {"function": "demo.other", "days": 1}}
        opts = {**self.opts, "schedule": schedule, "pillar": {}, "loop_interval": loop_interval}
        scheduler = salt.utils.schedule.Schedule(
            opts, functions, returners={}, utils={"a": 1}, new_instance=True
        )
        from_today = SimpleNamespace(parse=lambda text: _parse(text, clock.today))
        with (
            mock.patch.object(salt.utils.schedule, "dateutil_parser", from_today),
            mock.patch.object(salt.utils.schedule, "random", random.Random(0)),
        ):
            for clock.step in range(STEPS):
                time = START + clock.step * STEP
                clock.today = time.replace(hour=0, minute=0)
                for seconds in (*polls, 900.3):
                    try:
                        scheduler.eval(time + timedelta(seconds=seconds))
                    except Exception as error:
                        raise SaltFailed(repr(error)) from error
        if error := schedule["mine"].get("_error"):
            raise SaltFailed(error)
        return calls
