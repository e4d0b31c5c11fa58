#include "report/canvas.h"

#include <math.h>

#include <stb_easy_font.h>

#include "base/memory.h"
#include "report/png.h"

enum { FONT_SCALE = 2, FONT_MIDDLE_ROW = 3, GLYPH_CELLS = 14 };

static void forget_strokes(Canvas *canvas) {
    canvas->left = canvas->width;
    canvas->top = canvas->height;
    canvas->right = canvas->bottom = -1;
}

Canvas canvas_open(int width, int height) {
    size_t area = (size_t)width * height;
    Canvas canvas = {.width = width, .height = height, .stencil = memory_zeroed(area, 1)};
    canvas.pixels = memset(memory_zeroed(area, 3), 0xFF, area * 3);
    forget_strokes(&canvas);
    return canvas;
}

void canvas_close(Canvas *canvas) {
    free(canvas->pixels);
    free(canvas->stencil);
    *canvas = (Canvas){0};
}

static float clamp(float value, float low, float high) { return value > low ? (value < high ? value : high) : low; }

void canvas_stroke(Canvas *canvas, Spot from, Spot to, float pen) {
    float reach = pen / 2 + 0.5F, dx = to.x - from.x, dy = to.y - from.y;
    float length_squared = fmaxf(dx * dx + dy * dy, 1e-6F);
    int left = clamp(fminf(from.x, to.x) - reach, 0, canvas->width - 1);
    int right = clamp(fmaxf(from.x, to.x) + reach, 0, canvas->width - 1);
    int top = clamp(fminf(from.y, to.y) - reach, 0, canvas->height - 1);
    int bottom = clamp(fmaxf(from.y, to.y) + reach, 0, canvas->height - 1);
    for (int y = top; y <= bottom; y++) {
        uint8_t *row = canvas->stencil + y * canvas->width;
        for (int x = left; x <= right; x++) {
            float along = clamp(((x - from.x) * dx + (y - from.y) * dy) / length_squared, 0, 1);
            float off_x = x - from.x - along * dx, off_y = y - from.y - along * dy;
            uint8_t coverage = 255 * clamp(reach - sqrtf(off_x * off_x + off_y * off_y), 0, 1);
            row[x] = coverage > row[x] ? coverage : row[x];
        }
    }
    canvas->left = smaller(canvas->left, left);
    canvas->right = larger(canvas->right, right);
    canvas->top = smaller(canvas->top, top);
    canvas->bottom = larger(canvas->bottom, bottom);
}

void canvas_paint(Canvas *canvas, uint32_t color, float opacity) {
    for (int y = canvas->top; y <= canvas->bottom; y++)
        for (int at = y * canvas->width + canvas->left; at <= y * canvas->width + canvas->right; at++) {
            if (!canvas->stencil[at]) continue;
            float alpha = opacity * canvas->stencil[at] / 255;
            for (int channel = 0; channel < 3; channel++) {
                uint8_t *pixel = &canvas->pixels[3 * at + channel], ink = color >> (16 - 8 * channel);
                *pixel = lroundf(*pixel + alpha * (ink - *pixel));
            }
            canvas->stencil[at] = 0;
        }
    forget_strokes(canvas);
}

typedef struct {
    bool inked[GLYPH_CELLS + 1][GLYPH_CELLS + 1]; /* [row, column], with a clear edge below and to the right */
    int advance;                                  /* in pixels */
} Glyph;

static Glyph glyph_of(char character) {
    if (character == '0') character = 'O'; /* the font's dotted zero reads as an 8 when small */
    char text[] = {character >= ' ' && character <= '~' ? character : '?', '\0'};
    struct {
        float x, y, z, color;
    } quads[32][4];
    stb_easy_font_spacing(0);
    Glyph glyph = {.advance = stb_easy_font_width(text) * FONT_SCALE - (character == ' ' ? 2 * FONT_SCALE : 0)};
    int count = stb_easy_font_print(0, 0, text, NULL, quads, sizeof quads);
    for (int i = 0; i < count; i++)
        for (int row = quads[i][0].y; row < quads[i][2].y; row++)
            for (int column = quads[i][0].x; column < quads[i][2].x; column++) glyph.inked[row][column] = true;
    return glyph;
}

float canvas_text_width(const char *text) {
    int width = 0;
    for (; *text; text++) width += glyph_of(*text).advance;
    return width;
}

static Spot cell_spot(Spot origin, TextStyle style, int row, int column) {
    float along = column * FONT_SCALE, down = (row - FONT_MIDDLE_ROW) * FONT_SCALE;
    return style == TEXT_UPWARD ? (Spot){origin.x + down, origin.y - along} : (Spot){origin.x + along, origin.y + down};
}

/* The font is a coarse bitmap. Joining neighbouring cells with the pen gives smooth letters where scaling gives
 * staircases. A diagonal is drawn only where no corner already joins its ends. */
static void stroke_glyph(Canvas *canvas, const Glyph *glyph, Spot origin, TextStyle style) {
    float pen = style == TEXT_BOLD ? 2.3F : 1.6F;
    for (int row = 0; row < GLYPH_CELLS; row++)
        for (int column = 0; column < GLYPH_CELLS; column++) {
            const bool *above = &glyph->inked[row][column], *below = &glyph->inked[row + 1][column];
            Spot here = cell_spot(origin, style, row, column);
            Spot right = cell_spot(origin, style, row, column + 1);
            Spot down = cell_spot(origin, style, row + 1, column);
            Spot far = cell_spot(origin, style, row + 1, column + 1);
            if (above[0]) canvas_stroke(canvas, here, above[1] ? right : here, pen);
            if (above[0] && below[0]) canvas_stroke(canvas, here, down, pen);
            if (above[0] && below[1] && !above[1] && !below[0]) canvas_stroke(canvas, here, far, pen);
            if (above[1] && below[0] && !above[0] && !below[1]) canvas_stroke(canvas, right, down, pen);
        }
}

void canvas_text(Canvas *canvas, Spot at, float align, TextStyle style, const char *text) {
    Spot origin = {floorf(at.x) + 0.5F, floorf(at.y) + 0.5F}; /* between pixels, where a stem two wide is sharp */
    float along = -roundf(align * canvas_text_width(text));
    for (; *text; text++) {
        Glyph glyph = glyph_of(*text);
        Spot start = style == TEXT_UPWARD ? (Spot){origin.x, origin.y - along} : (Spot){origin.x + along, origin.y};
        stroke_glyph(canvas, &glyph, start, style);
        along += glyph.advance;
    }
}

Status canvas_write(const Canvas *canvas, const char *path) {
    return png_write(path, canvas->pixels, canvas->width, canvas->height);
}
