# Built with Zensical: `zensical build --strict`, or `zensical serve` to preview.
site_name: Ponder
site_description: Reasoning patterns for LLM agents, as plain functions on one durable runtime.
use_directory_urls: false
watch: [src]

nav:
  - Start:
      - index.md
      - tutorial.md
      - choosing.md
      - small-models.md
      - migrating.md
  - Guides:
      - Agents:
          - runs.md
          - tools.md
          - models.md
          - context.md
          - durability.md
          - undo.md
          - provenance.md
          - packs.md
          - hooks.md
      - Conversations:
          - threads.md
          - users.md
          - handoffs.md
          - guardrails.md
          - memory.md
          - skills.md
          - attachments.md
          - artifacts.md
          - figures.md
      - Patterns:
          - patterns/react.md
          - patterns/plan.md
          - patterns/reflect.md
          - patterns/cot.md
          - patterns/supervisor.md
          - patterns/code.md
          - patterns/own.md
      - Toolkits:
          - data.md
          - csv.md
          - sql.md
          - documents.md
          - everyday-tools.md
      - Integrations:
          - interop.md
          - mcp.md
          - a2a.md
          - tracing.md
      - Production:
          - testing.md
          - deploying-changes.md
          - backtest.md
          - evaluation.md
          - stores.md
          - serving.md
          - protocols.md
          - web-page.md
          - deployment.md
  - Reference:
      - cli.md
      - calling.md
      - security.md
      - changelog.md
      - Python API:
          - api/ponder.md
          - api/engines.md
          - api/models.md
          - api/tools.md
          - api/toolkits.md
          - api/packs.md
          - api/stores.md
          - api/runtime.md
          - api/serving.md
          - api/evals.md
          - api/interop.md
          - api/testing.md
  - Design:
      - architecture.md
      - journal.md
      - benchmarks.md
      - contributing.md

theme:
  font: false # the default fonts load from another site
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - macros: # for pages that show a file from the repository's root
      render_by_default: false
      module_name: .ci/site_macros
      on_error_fail: true
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: public
            heading_level: 2
            inherited_members: true
            merge_init_into_class: true
            members_order: [__all__, source]
            group_by_category: false
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_labels: false
            show_source: false
            signature_crossrefs: true
            docstring_options:
              warn_missing_types: false
