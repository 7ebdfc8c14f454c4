"""The extension that Salt loads from the `modules`, `engines` and `runners` folders here.

Salt imports this package whenever it builds a loader, so it imports nothing itself.
"""
