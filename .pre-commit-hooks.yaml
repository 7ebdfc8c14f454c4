- id: minionkit-check
  name: check schedules
  description: Refuses a commit whose Salt-style schedule has a job that cannot run.
  entry: minionkit check
  language: python
  files: (^|/)_?schedule[^/]*\.(conf|sls|ya?ml|json)$
