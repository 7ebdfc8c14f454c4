import json


def wire(document):
    """What arrives after a trip through strict JSON."""
    return json.loads(json.dumps(document, allow_nan=False))


def events(change):
    """The fields of a Change that are not empty, as lists."""
    fields = ("new", "lost", "left", "suspect", "unknown", "recovered", "forgotten")
    found = {field: list(getattr(change, field)) for field in fields if getattr(change, field)}
    assert bool(change) == bool(found)
    return found


def run(clock, tracker, seconds, *, beating=(), step=1):
    """Poll every `step` seconds, and return the events by their time."""
    log = {}
    for _ in range(seconds // step):
        clock.advance(step)
        for agent_id in beating:
            tracker.heard(agent_id)
        if found := events(tracker.poll()):
            log[clock.monotonic()] = found
    return log
