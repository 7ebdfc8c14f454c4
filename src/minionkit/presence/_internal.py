"""The private names that other minionkit packages may import from `presence`."""

from minionkit.presence._documents import read_report as read_report
