"""The station on a production line: one state machine, and an adapter for each protocol.

An adapter that receives photos (`folder`, `http`, `camera`) makes a `Job` of each part, and hands
it to `Station.conclude`. That method decides whether the verdict can be trusted and is in time,
logs it, and passes it to the adapters that send verdicts on (`modbus`, `mqtt`). Begin with
`station.py`; `triggers.py` holds its handshake with the line's controller (PLC).

A new protocol is a file in this package, and an option in `cli/station.py` that opens it. To send
verdicts, it joins `Station.listeners`. To receive photos, it follows `http/intake.py`.
"""
