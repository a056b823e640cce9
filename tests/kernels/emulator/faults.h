// What is wrong with the emulated machine's GPU or driver.
#pragma once

enum { PM_NO_FAULT, PM_NO_DRIVER, PM_NO_CARD, PM_OLD_DRIVER, PM_NO_KERNELS };

extern int pm_emulated_fault;
