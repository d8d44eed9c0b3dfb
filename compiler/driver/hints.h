/* --hints: notes on what is likely to be slow. */
#ifndef TOMBOLAC_HINTS_H
#define TOMBOLAC_HINTS_H

#include "analysis/analysis.h"

void hints_report(const analysis *program);

#endif
