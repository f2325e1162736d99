/* Runs a Lua script. It is built together with Lua's own source. */
#include "lauxlib.h"
#include "lualib.h"

int main(int argc, char **argv) {
  lua_State *state = luaL_newstate();
  luaL_openlibs(state);
  return argc < 2 || luaL_dofile(state, argv[1]);
}
