/* Puts a source's weights into a model. */
#pragma once
#include "checkpoints/source.h"
#include "model/model.h"

/* Fills an allocated model's weights. With blocks on disk, the source must outlive the model. */
Status load_weights(Model *model, Source *source);
