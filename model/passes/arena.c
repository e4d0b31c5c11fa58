/* One arena for all temporaries, laid out from each one's first and last use. */
#include "base/memory.h"
#include "model/op_table.h"
#include "model/passes/passes.h"

enum { ALIGNMENT = 1024 };

static void find_lifetimes(Plan *plan) {
    EACH (temporary, plan->temporaries) temporary->first_op = temporary->last_op = -1;
    for (int i = 0; i < arrlen(plan->ops); i++)
        for (int operand = 0; operand < op_operand_count(&plan->ops[i]); operand++) {
            const View *view = op_operand(&plan->ops[i], operand);
            if (view->buffer < SPACE_COUNT) continue;
            Temporary *temporary = &plan->temporaries[view->buffer - SPACE_COUNT];
            if (temporary->first_op < 0) temporary->first_op = i;
            temporary->last_op = i;
        }
}

static int largest_first(const void *left, const void *right) {
    const Temporary *a = *(Temporary *const *)left, *b = *(Temporary *const *)right;
    if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

/* Takes the lowest gap among those placed that are live at the same time. `placed` stays sorted by offset. */
static void place(Temporary *temporary, Temporary ***placed) {
    size_t offset = 0;
    EACH (each, *placed) {
        const Temporary *other = *each;
        if (other->last_op < temporary->first_op || other->first_op > temporary->last_op) continue;
        if (other->offset >= offset + temporary->bytes) break;
        offset = larger(offset, round_up(other->offset + other->bytes, ALIGNMENT));
    }
    temporary->offset = offset;
    arrput(*placed, temporary);
    for (Temporary **at = &arrlast(*placed); at > *placed && at[-1]->offset > offset; at--) {
        at[0] = at[-1];
        at[-1] = temporary;
    }
}

void arena_lay_out(Plan *plan) {
    find_lifetimes(plan);
    AUTO_ARRAY Temporary **used = NULL;
    AUTO_ARRAY Temporary **placed = NULL;
    EACH (temporary, plan->temporaries)
        if (temporary->first_op >= 0) arrput(used, temporary);
    if (used) qsort(used, arrlen(used), sizeof *used, largest_first);
    plan->bytes[SPACE_ARENA] = 0;
    EACH (temporary, used) {
        place(*temporary, &placed);
        plan->bytes[SPACE_ARENA] = larger(plan->bytes[SPACE_ARENA], (*temporary)->offset + (*temporary)->bytes);
    }
}
