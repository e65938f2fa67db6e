PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
DEMO := work_dirs/demo
DEMO_CONFIG := configs/demo/retinanet_adashift_b_shapes.py

.PHONY: install demo test test-all test-gpu gpu-report lint docs model-index

install: $(INSTALLED)

$(INSTALLED): pyproject.toml setup.py mmadashift.pth
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable '.[dev]'
	@# mmengine asks for the OpenCV build that needs libGL, which servers often lack.
	$(BIN)/python -c 'import cv2' 2>/dev/null || \
		$(BIN)/python -m pip install --force-reinstall --no-deps opencv-python-headless
	touch $@

demo: $(INSTALLED)
	rm -rf $(DEMO)
	$(BIN)/mmadashift sample-data $(DEMO)/data
	$(BIN)/python tools/train.py $(DEMO_CONFIG) --data-root $(DEMO)/data --work-dir $(DEMO)/train
	$(BIN)/python tools/test.py $(DEMO_CONFIG) $(DEMO)/train/epoch_12.pth \
		--data-root $(DEMO)/data --work-dir $(DEMO)/test --show-dir $(DEMO)/pictures
	@echo "Pictures (truth left, detections right) are in $(DEMO)/pictures"

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(PYTEST_ARGS)

test-all: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal --slow $(PYTEST_ARGS)

test-gpu: $(INSTALLED)
	$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch sees no GPU")'
	$(BIN)/python -m pytest -m gpu --slow $(PYTEST_ARGS)

# It installs nothing, so that it works without a network.
gpu-report:
	PYTHONPATH="$(CURDIR):$$PYTHONPATH" $(or $(wildcard $(BIN)/python),$(PYTHON)) \
		-m mmadashift.analysis.gpu_report $(REPORT_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	rm -rf build/manual
	mkdir -p build/manual
	cp -r README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs build/manual
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "Open build/site/index.html"

model-index: $(INSTALLED)
	$(BIN)/python -m mmadashift.analysis.model_index
