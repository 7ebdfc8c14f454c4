- id: minionkit-check
  name: check schedules
  description: Refuses a commit whose Salt-style schedule has a job that cannot run.
  entry: minionkit check
  language: python
  additional_dependencies: [".[jinja]"]
  files: (^|/)_?schedule[^/]*\.(conf|sls|ya?ml|json)$
- id: minionkit-check-tree
  name: check all schedules
  description: Finds and checks every Salt-style schedule in the repository.
  entry: minionkit check .
  language: python
  additional_dependencies: [".[jinja]"]
  pass_filenames: false
