/* Pages about the program, written from the command and option tables. */
#pragma once
#include <stdio.h>

void manual_overview(FILE *to);
void manual_version(FILE *to);
void manual_man_page(FILE *to);
void manual_completion(FILE *to);
