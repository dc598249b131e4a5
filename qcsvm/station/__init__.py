"""The station on a production line: one state machine, and an adapter for each protocol.

An adapter that brings frames makes a `Job` of each part, and hands it to `Station.conclude`. That
decides whether the verdict can be trusted and is in time, logs it, and passes it to the adapters
that listen. Begin with `station.py`; `triggers.py` is its handshake with a controller.

A new protocol is a file in `adapters/`, and an option in `cli/station.py` that opens it. To send
verdicts, it joins `Station.listeners`. To bring frames, it does as `adapters/http/intake.py` does.
"""
