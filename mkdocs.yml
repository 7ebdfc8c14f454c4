# The manual as a Zensical site: `nox -s docs` builds it in build/site. It loads nothing from the network.
site_name: minionkit
docs_dir: build/pages # docs/site/pages.py writes it
site_dir: build/site
strict: true
use_directory_urls: false # so that it can be read from a folder; only search needs a server
extra_css: [style.css]

validation:
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal}

markdown_extensions:
  - def_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/site/docstrings.py]
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            members_order: [__all__, source]
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_attribute_values: false
            show_bases: false # docstrings.py names the public ones
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true

nav:
  - Contents: index.md
  - Overview: overview.md
  - Start:
      - tutorial.md
      - production.md
      - proxy.md
      - testing.md
  - With Salt:
      - salt.md
      - from-salt.md
  - Guides:
      - jobs.md
      - store.md
      - scheduler.md
      - runners.md
      - outbox.md
      - masters.md
      - resolver.md
      - presence.md
      - monitor.md
      - etcd.md
  - Reference:
      - cli.md
      - times.md
      - formats.md
      - problems.md
      - API:
          - minionkit: api/minionkit.md
          - cli: api/cli.md
          - clock: api/clock.md
          - etcd: api/etcd.md
          - formats: api/formats.md
          - jobs: api/jobs.md
          - masters: api/masters.md
          - monitor: api/monitor.md
          - outbox: api/outbox.md
          - presence: api/presence.md
          - resolver: api/resolver.md
          - saltext: api/saltext.md
          - scheduler: api/scheduler.md
          - store: api/store.md
          - testing: api/testing.md
  - About:
      - guarantees.md
      - performance.md
      - architecture.md
      - changelog.md
