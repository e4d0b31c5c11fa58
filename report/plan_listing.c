#include "report/plan_listing.h"

#include "base/memory.h"
#include "base/text.h"
#include "model/op_table.h"
#include "report/records.h"

static const char *const STAGE_NAMES[STAGE_COUNT] = {"forward", "pick", "loss", "backward", "update"};

static json_t *op_record(const Op *op, int64_t index) {
    json_t *operands = json_object();
    for (int i = 0; i < op_operand_count(op); i++) {
        const View *view = op_operand(op, i);
        if (!view->buffer) continue;
        json_t *about = json_pack("{ss s[II]}", "type", DTYPE_NAMES[view->dtype], "shape", (json_int_t)view->rows,
                                  (json_int_t)view->cols);
        json_object_set_new(operands, op_info(op)->operands[i].name, about);
    }
    return json_pack("{ss sI ss si ss si so sI sI}", "event", "op", "index", (json_int_t)index, "stage",
                     STAGE_NAMES[op->stage], "block", op->block, "what", op_info(op)->name, "batch", op_batch(op),
                     "operands", operands, "bytes", (json_int_t)op_bytes(op), "flops", (json_int_t)op_flops(op));
}

/* An operand's type is shown only where it is not the plan's compute type. */
static void print_op(const Plan *plan, const Op *op, FILE *to) {
    fprintf(to, "%5td  %-19s %9.1f %9.1f ", op - plan->ops, op_info(op)->name, op_bytes(op) / 1e6, op_flops(op) / 1e9);
    if (op_batch(op) > 1) fprintf(to, " %d x", op_batch(op));
    for (int i = 0; i < op_operand_count(op); i++) {
        const View *view = op_operand(op, i);
        if (!view->buffer) continue;
        fprintf(to, " %s %s(%lld, %lld)", op_info(op)->operands[i].name,
                view->dtype == plan->dtype ? "" : DTYPE_NAMES[view->dtype], (long long)view->rows,
                (long long)view->cols);
    }
    fputc('\n', to);
}

static void print_table(const Plan *plan, FILE *to) {
    double bytes = 0, flops = 0;
    fprintf(to, "%5s  %-19s %9s %9s  operands, in %s unless marked\n", "op", "", "MB", "GFLOP",
            DTYPE_NAMES[plan->dtype]);
    EACH (op, plan->ops) {
        if (op == plan->ops || op->stage != op[-1].stage || op->block != op[-1].block)
            fprintf(to, op->block ? "%s, block %d\n" : "%s\n", STAGE_NAMES[op->stage], op->block);
        print_op(plan, op, to);
        bytes += op_bytes(op);
        flops += op_flops(op);
    }
    fprintf(to, "\n%s ops move %s MB and do %s GFLOP; their temporaries take %s\n", text_count(arrlen(plan->ops)).text,
            text_count(llround(bytes / 1e6)).text, text_count(llround(flops / 1e9)).text,
            text_bytes(plan->bytes[SPACE_ARENA]).text);
}

void plan_listing_print(const Plan *plan, bool as_json, FILE *to) {
    if (!as_json) {
        print_table(plan, to);
        return;
    }
    EACH (op, plan->ops) {
        json_auto_t *record = op_record(op, op - plan->ops);
        record_print(record, to);
    }
}
