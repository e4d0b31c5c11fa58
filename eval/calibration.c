#include "eval/calibration.h"

#include "base/host_memory.h"
#include "base/memory.h"
#include "base/progress.h"
#include "checkpoints/load.h"
#include "eval/loss.h"
#include "model/plan_cache.h"
#include "model/quantizer.h"

static const Machine CPU = {.device = DEVICE_CPU};

typedef struct {
    Source *source;
    const Calibration *calibration;
    float **peaks; /* for each block matrix, in parameter order: the largest magnitude of each input channel */
    int matrix;    /* the index in `peaks` of the next matrix, while walking a forward or the parameters */
    void *fp32;    /* room for one parameter before it is quantized */
    size_t fp32_bytes;
} Quantizer;

static void quantizer_close(Quantizer *quantizer) {
    EACH (peaks, quantizer->peaks) free(*peaks);
    arrfree(quantizer->peaks);
    memory_unmap(quantizer->fp32, quantizer->fp32_bytes);
}

static Request forward_request(const Calibration *calibration) {
    return calibration->loader ? (Request){.rows = calibration->rows, .seq = calibration->seq}
                               : (Request){.rows = 1, .seq = 1};
}

static Status open_with_room(PlanCache *plans, const Config *config, const Calibration *calibration) {
    Request request = forward_request(calibration);
    TRY(model_open(plans->model, config, &CPU));
    TRY(plan_cache_reserve(plans, &request));
    return model_allocate(plans->model);
}

/* Runs the calibration data through the forward an op at a time, showing each op to `look` first. */
static Status watch_forwards(Quantizer *quantizer, PlanCache *plans, void (*look)(Quantizer *, const Op *),
                             const char *label) {
    const Calibration *calibration = quantizer->calibration;
    Request request = forward_request(calibration);
    const Plan *plan;
    TRY(plan_cache_get(plans, &request, &plan));
    AUTO(batch_close) Batch batch = batch_open(plan->tokens.rows);
    for (int64_t number = 0, row = 0; number < calibration->batches; number++) {
        progress_show((double)number / calibration->batches, label);
        TRY(batch_read(&batch, plan, calibration->loader, &row));
        TRY(model_write(plans->model, plan, plan->tokens, batch.inputs));
        quantizer->matrix = 0;
        EACH (op, plan->ops) {
            look(quantizer, op);
            TRY(model_run_op(plans->model, op, NULL));
        }
    }
    return OK;
}

static void note_peaks(Quantizer *quantizer, const Op *op) {
    if (op->kind != OP_MATMUL) return;
    View in = op->matmul.a;
    if (quantizer->matrix == arrlen(quantizer->peaks)) arrput(quantizer->peaks, memory_zeroed(in.cols, sizeof(float)));
    float *peaks = quantizer->peaks[quantizer->matrix++];
    for (const float *row = in.data; row < (const float *)in.data + in.rows * in.cols; row += in.cols)
        for (int64_t i = 0; i < in.cols; i++) peaks[i] = fabsf(row[i]) > peaks[i] ? fabsf(row[i]) : peaks[i];
}

/* The op then quantizes with the running scale, so later layers see what they will see in use. */
static void move_scale(Quantizer *quantizer, const Op *op) {
    if (op->kind != OP_SMOOTH) return;
    View in = op->smooth.in;
    const float *scales = op->smooth.scales.data;
    float largest = 1e-30F, *step = op->smooth.step.data;
    for (const float *row = in.data; row < (const float *)in.data + in.rows * in.cols; row += in.cols) {
#pragma omp simd reduction(max : largest)
        for (int64_t i = 0; i < in.cols; i++)
            largest = fabsf(row[i] * scales[i]) > largest ? fabsf(row[i] * scales[i]) : largest;
    }
    double momentum = *step ? quantizer->calibration->momentum : 0; /* the first batch sets it */
    *step = (float)(momentum * *step + (1 - momentum) * largest / INT8_LIMIT);
}

static Status find_peaks(Quantizer *quantizer) {
    AUTO(model_close) Model model = {0};
    AUTO(plan_cache_close) PlanCache plans = {.model = &model};
    TRY(open_with_room(&plans, source_config(quantizer->source), quantizer->calibration));
    TRY(load_weights(&model, quantizer->source));
    return watch_forwards(quantizer, &plans, note_peaks, "finding outlier channels");
}

static Status read_quantized(void *context, const Param *param, float *record) {
    Quantizer *quantizer = context;
    if (!param->record_bytes) return source_read(quantizer->source, param, record);
    TRY(source_read(quantizer->source, param, quantizer->fp32));
    const float *peaks =
        quantizer->peaks && role_is_block_matrix(param->role) ? quantizer->peaks[quantizer->matrix++] : NULL;
    int8_quantize(param, quantizer->fp32, peaks, record);
    return OK;
}

Status quantize_model(Source *source, const Calibration *calibration, Model *model) {
    AUTO(quantizer_close) Quantizer quantizer = {.source = source, .calibration = calibration};
    Config config = *source_config(source);
    if (config.quantization) return fail("the model is quantized already");
    if (calibration->loader) TRY(find_peaks(&quantizer));

    config.quantization = calibration->loader ? QUANTIZED_ACTIVATIONS : QUANTIZED_WEIGHTS;
    AUTO(plan_cache_close) PlanCache plans = {.model = model};
    TRY(open_with_room(&plans, &config, calibration));
    quantizer.matrix = 0;
    EACH (param, model->params.list)
        quantizer.fp32_bytes = larger((int64_t)quantizer.fp32_bytes, param->rows * param->cols * 4);
    TRY(memory_map(quantizer.fp32_bytes, &quantizer.fp32));
    TRY(model_fill(model, SPACE_WEIGHTS, read_quantized, &quantizer));
    return calibration->loader ? watch_forwards(&quantizer, &plans, move_scale, "calibrating") : OK;
}
