// The tensor names of the pure Mamba families, such as backbone.layers.3.mixer.A_log.
#pragma once

#include "train/hub/families/family.h"

pm_tensor_name pm_backbone_name(const pm_model *model, const pm_tensor *tensor);
pm_tensor_name pm_backbone_respell(const char *stored);
