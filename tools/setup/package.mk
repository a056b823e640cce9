# Installing, tarballs that run wherever they are unpacked, and the wheel.

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/^.define VERSION "\(.*\)"/\1/p' common/options.c)
DIST_NAME := packmamba-$(VERSION)-linux-$(shell uname -m)
package = tools/setup/package.sh

# What is packaged. The wheel's build hook also calls this.
release: setup
	@+$(parallel_make) all

install: release
	@$(package) install $(BUILD) "$(DESTDIR)$(PREFIX)"

uninstall:
	@$(package) uninstall $(BUILD) "$(DESTDIR)$(PREFIX)"

dist: release
	@$(package) dist $(BUILD) $(DIST_NAME)

# The same with the C test programs, for tests/run.py on a machine that cannot build them.
dist-tests:
	@+$(parallel_make) test-programs
	@$(package) dist $(BUILD) packmamba-tests $(patsubst $(BUILD)/%,%,$(TEST_PROGRAMS) $(TEST_HELPERS))

wheel: release
	@$(setup) wheel
	@PACKMAMBA_BUILD=$(BUILD) $(with_deps) $(PYTHON) -m hatchling build -t wheel -d $(BUILD)

.PHONY: release install uninstall dist dist-tests wheel
