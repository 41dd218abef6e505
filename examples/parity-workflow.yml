# Copy to .github/workflows/parity.yml. A failure is annotated at the faulty line, and explained
# in the job summary, with no further setup.
name: parity

on: [push, pull_request]

permissions:
  contents: read

jobs:
  parity:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # List pytest and paritylab[torch,keras] there. Golden traces need only the port's framework.
      - run: pip install -r requirements-test.txt
      - run: pytest --parity-html=parity-reports
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: parity-reports
          path: parity-reports
