#include "driver/sharing.h"

#include "emit/builder.h"
#include "support.h"
#include <ctype.h>
#include <llvm-c/Comdat.h>
#include <llvm-c/blake3.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* Followed by a stand-in's number, and in the object by a hash. No operator's name has a dot. */
#define SHARED "tombola_.shared."

enum { HASH_BYTES = 12 };

static void share(LLVMModuleRef module, value global, unsigned number) {
  char *name = support_format(SHARED "%u", number);
  LLVMSetValueName(global, name);
  LLVMSetLinkage(global, LLVMLinkOnceODRLinkage);
  LLVMSetVisibility(global, LLVMHiddenVisibility);
  LLVMSetComdat(global, LLVMGetOrInsertComdat(module, name));
  free(name);
}

void sharing_prepare(LLVMModuleRef module, value kernel) {
  unsigned count = 0;
  for (value table = LLVMGetFirstGlobal(module); table; table = LLVMGetNextGlobal(table))
    if (LLVMGetLinkage(table) == LLVMPrivateLinkage)
      share(module, table, count++);
  for (value part = LLVMGetFirstFunction(module); part; part = LLVMGetNextFunction(part)) {
    build_attribute(part, "no-jump-tables", "true"); /* one would follow the end of its piece */
    if (part == kernel || LLVMIsDeclaration(part))
      continue;
    char *name = support_format("%s", LLVMGetValueName(part));
    share(module, part, count++);
    LLVMSetLinkage(LLVMAddAlias2(module, LLVMGlobalGetValueType(part), 0, part, name), LLVMInternalLinkage);
    free(name);
  }
}

/* The lines that define one function, with the constants before it, or one table. The last piece is what is
 * left of the module. */
typedef struct piece {
  const char *start, *end;
  long stand_in; /* its number, or -1 if it is not shared */
} piece;

typedef char hash_text[2 * HASH_BYTES + 1];

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

static const char *after_line(const char *line) {
  const char *end = strchrnul(line, '\n');
  return end + (*end == '\n');
}

/* A function ends with its unwinding rules, which follow its size. */
static piece piece_at(const char *start) {
  piece found = {start, start, -1};
  bool is_function = false;
  for (bool is_last = false; *found.end && !is_last; found.end = after_line(found.end)) {
    bool gives_size = starts_with(found.end, "\t.size\t" SHARED);
    if (gives_size)
      found.stand_in = strtol(found.end + strlen("\t.size\t" SHARED), NULL, 10);
    is_function |= starts_with(found.end, "\t.cfi_startproc");
    is_last = is_function ? starts_with(found.end, "\t.cfi_endproc") : gives_size;
  }
  return found;
}

/* Every module numbers its local labels from 0, so they get a prefix. A shared function's lose its place in
 * the module, which is the 3 of .LBB3_7, .LCPI3_0 and .Lfunc_end3. */
static const char *write_label(FILE *out, const char *label, const char *prefix, bool is_shared) {
  const char *digits = label + 2, *end;
  while (isalpha((unsigned char)*digits) || *digits == '_')
    digits++;
  for (end = digits; isdigit((unsigned char)*end);)
    end++;
  bool is_place = is_shared && (*end == '_' || starts_with(label, ".Lfunc_"));
  fputs_unlocked(".L", out);
  fputs_unlocked(prefix, out);
  putc_unlocked('_', out);
  fwrite_unlocked(label + 2, 1, (size_t)((is_place ? digits : end) - label - 2), out);
  return end;
}

/* Quoted text that could hold anything is left as it is. */
static void write_line(FILE *out, const char *line, const char *prefix, bool is_shared, hash_text *hashes) {
  const char *end = after_line(line);
  for (const char *next = line; next < end && !starts_with(line, "\t.asci");) {
    bool is_label = next[0] == '.' && next[1] == 'L';
    if (!is_label && !(next[0] == SHARED[0] && starts_with(next, SHARED))) {
      next++;
      continue;
    }
    fwrite_unlocked(line, 1, (size_t)(next - line), out);
    if (is_label) {
      next = write_label(out, next, prefix, is_shared);
    } else {
      fputs_unlocked(SHARED, out);
      fputs_unlocked(hashes[strtoul(next + strlen(SHARED), (char **)&next, 10)], out);
    }
    line = next;
  }
  fwrite_unlocked(line, 1, (size_t)(end - line), out);
}

/* A module notes its protections, and the library's own note speaks for them all. */
static void write_piece(FILE *out, piece own, const char *prefix, hash_text *hashes) {
  bool in_note = false;
  for (const char *line = own.start; line < own.end; line = after_line(line)) {
    if (starts_with(line, "\t.section\t") || starts_with(line, "\t.text\n"))
      in_note = starts_with(line, "\t.section\t.note.gnu.property") ||
                starts_with(line, "\t.section\t\".note.gnu.property");
    if (!in_note)
      write_line(out, line, prefix, own.stand_in >= 0, hashes);
  }
}

/* Its own hash is still empty. */
static void hash_piece(piece own, hash_text *hashes) {
  char *text = NULL;
  size_t size = 0;
  FILE *out = support_open_text(&text, &size);
  write_piece(out, own, "", hashes);
  support_close_text(out);
  llvm_blake3_hasher hasher;
  uint8_t hash[HASH_BYTES];
  llvm_blake3_hasher_init(&hasher);
  llvm_blake3_hasher_update(&hasher, text, size);
  llvm_blake3_hasher_finalize(&hasher, hash, sizeof hash);
  for (size_t i = 0; i < sizeof hash; i++)
    snprintf(&hashes[own.stand_in][2 * i], 3, "%02x", hash[i]);
  free(text);
}

static int compare_texts(const void *left, const void *right) {
  return strcmp(left, right);
}

static bool is_first(const char *hash, void **defined) {
  return !tfind(hash, defined, compare_texts) && tsearch(support_format("%s", hash), defined, compare_texts);
}

void sharing_append(FILE *out, const char *assembly, size_t number, void **defined) {
  piece *pieces = NULL;
  size_t count = 0;
  for (const char *rest = assembly; *rest; rest = pieces[count++].end) {
    pieces = support_resized(pieces, count + 1, sizeof *pieces);
    pieces[count] = piece_at(rest);
  }
  /* From the last on: parts refer to tables, which follow them, and to no other part. */
  hash_text *hashes = support_zeroed(count, sizeof *hashes);
  for (size_t i = count; i-- > 0;)
    if (pieces[i].stand_in >= 0)
      hash_piece(pieces[i], hashes);
  char *prefix = support_format("%zu", number);
  for (size_t i = 0; i < count; i++) {
    if (pieces[i].stand_in < 0)
      write_piece(out, pieces[i], prefix, hashes);
    else if (is_first(hashes[pieces[i].stand_in], defined))
      write_piece(out, pieces[i], hashes[pieces[i].stand_in], hashes);
  }
  free(prefix);
  free(hashes);
  free(pieces);
}
