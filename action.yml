name: tflc check
description: Checks TFLite models against their budgets, and writes the report into the job's summary.

inputs:
  model:
    description: The .tflite file. Without it, every model of the budgets file is checked.
  budgets:
    description: A TOML file with the options of `tflc check`, for one or several models.
  arguments:
    description: More arguments for `tflc check`. Quotes work as in a shell, but nothing is expanded.
  junit:
    description: A file to write the report to as JUnit XML.
  version:
    description: >-
      The tag of a release, such as v0.1.0, whose binary is downloaded. Without it, a `tflc` on the PATH is used, or
      else the action builds its own source with cargo.

runs:
  using: composite
  steps:
    # The inputs reach the scripts as variables, so that none of them is ever read as shell code.
    - name: Install tflc
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/.github/action/install"
      env:
        VERSION: ${{ inputs.version }}
        REPOSITORY: ${{ github.action_repository || github.repository }}
        GH_TOKEN: ${{ github.token }}
    - name: Check
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/.github/action/check"
      env:
        MODEL: ${{ inputs.model }}
        BUDGETS: ${{ inputs.budgets }}
        ARGUMENTS: ${{ inputs.arguments }}
        JUNIT: ${{ inputs.junit }}
