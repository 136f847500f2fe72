PYTHON ?= python3
LEROBOT_PYTHON ?= 3.12
BIN := .venv/bin
INSTALLED := .venv/.installed
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --no-deps

# auto takes PyTorch's CPU build if the package index has one. cuda takes the usual build.
TORCH ?= $(if $(shell command -v nvidia-smi),cuda,auto)
CPU_TORCH = $(shell sed -nE 's/^(torch(vision)?==[^ ]+).*/\1+cpu/p' requirements.txt)
SECOND_DEVICE_TESTS = tests/models/test_contract.py $(patsubst %,tests/training/test_%.py,devices feeding waits) docs/example_plugin

.PHONY: install demo test test-slow test-long test-cluster test-gpu libero test-libero lint lerobot test-lerobot bench reproduce lock

install: $(INSTALLED)

# requirements.txt is complete, so --no-deps keeps out what excludes.txt lists.
$(INSTALLED): requirements.txt setup.cfg
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("pfp needs Python 3.11 to 3.13, found " + sys.version.split()[0] + ". Name another: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'uv>=0.13,<0.14'
	@if [ "$(TORCH)" = auto ] && $(INSTALL) $(CPU_TORCH) 2>/dev/null; then \
		echo "There is no NVIDIA driver here, so PyTorch is its CPU build. For a GPU, remove .venv and run: make install TORCH=cuda"; \
		grep -vE '^(nvidia-|cuda-|triton==)' requirements.txt > .venv/requirements.txt; \
	else \
		echo "PyTorch is its usual build, which on Linux brings 4 GB of CUDA libraries."; \
		cp requirements.txt .venv/requirements.txt; \
	fi
	$(INSTALL) -r .venv/requirements.txt -e .
	$(BIN)/python -m compileall -q pfp
	touch $@

demo: $(INSTALLED)
	$(BIN)/pfp train run_name=demo

# SLOW=1 adds the tests of test-slow, which then share the others' imports and fixtures.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder \
		$(if $(SLOW),-m 'not (cluster or gpu or libero or lerobot or long)')

test-slow: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m 'slow and not cluster and not long' --numprocesses 2 --dist loadfile

test-long: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m long --numprocesses 2

test-cluster: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m cluster --numprocesses 2 --dist loadfile

# WITH names a Python that has pfp and pytest already, and nothing is then installed. Other tests' files need extras.
test-gpu: $(if $(WITH),,$(INSTALLED))
	$(or $(WITH),$(BIN)/python) -m pytest -m gpu -rs tests/test_gpu.py
	PFP_TEST_DEVICE=auto $(or $(WITH),$(BIN)/python) -m pytest -m '' -k second_device -rs $(SECOND_DEVICE_TESTS)

# LIBERO pins another robosuite.
libero: $(INSTALLED)
	test -x .venv-libero/bin/python || $(BIN)/uv venv --quiet --python $(BIN)/python .venv-libero
	grep -v '^robosuite=' requirements.txt > .venv-libero/constraints.txt
	(cat overrides.txt; echo robosuite==1.4.0) > .venv-libero/overrides.txt
	$(BIN)/uv pip install --quiet --python .venv-libero/bin/python --excludes excludes.txt \
		--constraints .venv-libero/constraints.txt --overrides .venv-libero/overrides.txt -e '.[libero,headless]' pytest hypothesis

test-libero: libero
	.venv-libero/bin/pytest -m libero tests/tasks/libero

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# LeRobot needs Python 3.12, and other versions of PyAV and more. It gets pfp too, and the same torch.
lerobot: $(INSTALLED)
	test -x .venv-lerobot/bin/python || $(BIN)/uv venv --quiet --python $(LEROBOT_PYTHON) .venv-lerobot
	$(BIN)/uv pip install --quiet --python .venv-lerobot/bin/python --excludes excludes.txt --overrides overrides.txt \
		'lerobot[training,feetech]==0.7.1' 'pymunk<7' -e '.[aloha,lerobot,serve]' -e eval/lerobot_plugin pytest hypothesis

test-lerobot: lerobot
	.venv-lerobot/bin/pytest -m lerobot tests/lerobot_package

# PUSHT is the path of pusht_cchi_v7_replay.zarr; without it, that is $PFP_DATA/pusht or a download.
bench: lerobot
	$(BIN)/python -m benchmarks.speed.against_lerobot learning $(if $(PUSHT),"$(PUSHT)")
	$(BIN)/python -m benchmarks.speed.against_lerobot images $(if $(PUSHT),"$(PUSHT)")
	.venv-lerobot/bin/python -m benchmarks.speed.lerobots_act
	$(BIN)/python -m benchmarks.speed.overhead
	$(BIN)/python -m benchmarks.speed.demo
	$(BIN)/python -m benchmarks.speed.small_install
	$(BIN)/python -m benchmarks.speed.ten_times build/ten_times

# ROWS names rows of docs/results.md; without it, all are run.
reproduce: $(INSTALLED)
	$(BIN)/python -m benchmarks.scores.reproduce $(ROWS)

lock: $(INSTALLED)
	$(BIN)/uv pip compile --quiet setup.cfg --extra headless --extra slurm --extra cube --extra maze \
		--extra aloha --extra metaworld --extra lance --extra export --extra serve --extra so101 --extra s3 --extra tensorboard --extra mlflow \
		--extra dev --overrides overrides.txt \
		--excludes excludes.txt --universal --python-version 3.11 --no-annotate --custom-compile-command 'make lock' -o requirements.txt
