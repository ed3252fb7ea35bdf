# Written from pyproject.toml by `make lock`.
channels: [conda-forge]
dependencies:
  - python=3.14
  - pip
  - pip:
      - fastexcel~=0.22.0
      - httpx~=0.29.0
      - huggingface-hub~=2.9
      - jinja2~=3.1
      - matplotlib~=3.11.2
      - numpy~=2.4
      - pillow~=13.1
      - polars~=2.2.0
      - pydantic~=2.14
      - pyyaml~=6.0
      - scipy~=1.18.1
      - statsmodels~=0.15.0
      - tenacity~=9.2
      - tqdm~=4.70
      - xlrd~=2.0
