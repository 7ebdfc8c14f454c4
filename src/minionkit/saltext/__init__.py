"""The extension that Salt loads from the `modules`, `states`, `engines` and `runners` folders.

Salt imports this package whenever it builds a loader, so it imports nothing itself.
"""
