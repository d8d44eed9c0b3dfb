-- Files and processes, for the tests that are written in Lua.
local shell = {}

function shell.read(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read("a")
end

function shell.write(path, text)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(text))
end

function shell.quote(word)
  return "'" .. word:gsub("'", "'\\''") .. "'"
end

local Folder = {}
Folder.__index = Folder

-- Returns the exit status, which is 128 plus the signal for a crash, and both output streams. Unless a test asks for
-- machine code, tombolac makes none, which is quicker.
function Folder:run(...)
  local words = { ... }
  for position, word in ipairs(words) do
    words[position] = shell.quote(word)
  end
  local command = ("cd %s && TOMBOLA_PTXAS=none %s 2>&1"):format(shell.quote(self.path), table.concat(words, " "))
  local pipe = assert(io.popen(command))
  local text = pipe:read("a")
  local _, ending, status = pipe:close()
  return ending == "signal" and 128 + status or status, text
end

function Folder:read(name)
  return shell.read(self.path .. "/" .. name)
end

function Folder:write(name, text)
  shell.write(self.path .. "/" .. name, text)
end

function Folder:exists(name)
  return self:run("test", "-e", name) == 0
end

function Folder:__close()
  self:run("rm", "-r", self.path)
end

function shell.temporary_folder()
  local pipe <close> = assert(io.popen("mktemp -d"))
  return setmetatable({ path = assert(pipe:read("l")) }, Folder)
end

return shell
