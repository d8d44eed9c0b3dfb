/* Limits on the time and the memory that definitions take to run. pcall cannot catch either. */
#ifndef TOMBOLAC_BUDGET_H
#define TOMBOLAC_BUDGET_H

#include <lua.h>

/* Reports the message at the state's current line, or else for the file, and exits. */
typedef void budget_refusal(lua_State *state, const char *file, const char *message);

lua_State *budget_new_state(long seconds, budget_refusal *refuse);
/* Each file, and each staging of a body, gets the full time. The name must last. */
void budget_restart_clock(const char *file);
void budget_lift(void);

#endif
