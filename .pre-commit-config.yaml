# The hooks run the checkout's own tools, so they can't disagree with CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: make lint
        entry: make lint
        language: system
        pass_filenames: false
        files: \.(py|toml)$
