// Opening, refusing, start and end tokens, spans and decoding.
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "common/files.h"
#include "ingest/tokenizer/tokenizer.h"
#include "tests/support/support.h"

// JSON is written here with ' for ".
#define MODEL_WITH(options)                                                                        \
    "'model':{" options "'vocab':{'a':0,'b':1,'Ġ':2,'ab':3,'Ġa':4,'<':5,'>':6,'Ã':7,'¡':8},"   \
    "'merges':['a b',['Ġ','a']]}"
#define MODEL MODEL_WITH("")
#define BYTE_LEVEL "{'type':'ByteLevel','add_prefix_space':false}"
#define SPLIT(pattern) "'pre_tokenizer':{'type':'Split','pattern':{'Regex':'" pattern "'}}," MODEL
#define SMALL                                                                                      \
    "'normalizer':{'type':'NFC'},'pre_tokenizer':" BYTE_LEVEL ",'decoder':" BYTE_LEVEL "," MODEL   \
    ",'added_tokens':[{'id':9,'content':'<a>','special':true,'rstrip':true},"                      \
    "{'id':10,'content':'</s>','special':true},{'id':11,'content':'<á>'}]"
#define WRAPS                                                                                      \
    ",'post_processor':{'type':'TemplateProcessing','single':[{'SpecialToken':{'id':'<a>'}},"      \
    "{'Sequence':{'id':'A'}},{'SpecialToken':{'id':'</s>'}}],"                                     \
    "'special_tokens':{'<a>':{'ids':[9]},'</s>':{'ids':[10]}}}"

static pm_error err;

static char *json_of(const char *members) {
    char *json = pm_format(&err, "{%s}", members);
    assert_ok(json, &err);
    for (char *quote = json; (quote = strchr(quote, '\''));) *quote = '"';
    return json;
}

static pm_tokenizer *parse(const char *members, const char *config_members) {
    char *json = json_of(members), *config = json_of(config_members);
    pm_tokenizer *tokenizer = pm_tokenizer_parse("test", json, config, &err);
    free(json);
    free(config);
    return tokenizer;
}

static void what_is_not_implemented_is_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"'model':{'type':'WordPiece'}", "WordPiece"},
        {"'model':{'type':'Unigram','vocab':[['a',0.5]]}", "Unigram"},
        {"'eos_token':'</s>'", "no \"model\""},
        {"'model':{'vocab':{'a':0}}", "merges"},
        {MODEL_WITH("'dropout':0.1,"), "dropout"},
        {MODEL_WITH("'end_of_word_suffix':'</w>',"), "end_of_word_suffix"},
        {MODEL_WITH("'unk_token':'?',"), "unk_token"},
        {"'normalizer':{'type':'Sequence','normalizers':[{'type':'Lowercase'}]}," MODEL,
         "Lowercase"},
        {"'normalizer':{'type':'Replace','pattern':{'Regex':' +'},'content':' '}," MODEL, "Regex"},
        {"'pre_tokenizer':{'type':'Whitespace'}," MODEL, "Whitespace"},
        {"'normalizer':{'type':'Sequence','normalizers':[{'type':'NFKC'},{'type':'NFKC'},"
         "{'type':'NFKC'}]}," MODEL,
         "times longer"},
        {"'decoder':{'type':'CTC'}," MODEL, "CTC"},
        {"'post_processor':{'type':'New'}," MODEL, "New"},
        {"'added_tokens':[{'id':9,'content':'x','single_word':true}]," MODEL, "single_word"},
        {"'added_tokens':[{'id':12,'content':'x'}]," MODEL, "next free id"},
        {SPLIT("\\\\w+"), "\\w"},
        {SPLIT("\\\\p{Han}+"), "\\p{Han}"},
        {SPLIT("[a-z&&[^b]]"), "&&"},
        {SPLIT("a{1,3}+"), "{1,3}+"},
        {SPLIT("(?m:.)"), "(?m"},
        {SPLIT("a*"), "empty"},
        {SPLIT("(a"), "does not compile"},
        {"'model':{'vocab':{'a\\u0000':0},'merges':[]}", "\\u0000"},
        {"'model':{'vocab':{'a':0,'b':0},'merges':[]}", "two tokens have the id 0"},
        {"'model':{'vocab':{'a':0,'a':1},'merges':[]}", "spelled alike"},
        {"'model':{'vocab':{'a':-1},'merges':[]}", "needs an id"},
        {"'model':{'vocab':{'a':4000000000},'merges':[]}", "needs an id"},
        {"'model':{'vocab':{'a':0},'merges':['a a']}", "merge 1: \"aa\""},
        {"'model':{'vocab':{'a':0},'merges':[['a']]}", "not a pair"},
        {"'model':\n\n,", "test:3:"},
    };
    for (size_t i = 0; i < PM_COUNT(cases); i++) {
        assert_fails(parse(cases[i][0], ""), &err, cases[i][1]);
        assert_int_equal(err.status, PM_EXIT_FAILED);
    }
}

static void start_and_end_tokens(void **state) {
    (void)state;
    static const struct {
        const char *members, *config;
        pm_tokenizer_choices choices;
        int32_t start, end;
        const char *words; // of the error, or else of the record's configuration
    } cases[] = {
        {SMALL, "", {0}, -1, 10, "\"</s>\""},
        {SMALL WRAPS, "", {0}, 9, 10, "\"bos_token\": \"<a>\""},
        {SMALL WRAPS, "", {.bare = true}, -1, -1, "\"eos_token\": \"</s>\""},
        {SMALL, "'eos_token':'<a>','chat_template':'theirs'", {0}, -1, 9, "theirs"},
        {SMALL, "'eos_token':{'content':'<a>'}", {.chat_template = "ours"}, -1, 9, "ours"},
        {SMALL, "'eos_token':'<a>'", {.eos_token = "a"}, -1, 0, "\"eos_token\": \"a\""},
        {MODEL, "", {.bare = true}, -1, -1, "PreTrainedTokenizerFast"},
        {MODEL, "", {0}, -2, -2, "--bare"},
        {SMALL, "", {.eos_token = "x"}, -2, -2, "\"x\" is not in the vocabulary"},
        {SMALL, "'eos_token':'x'", {0}, -2, -2, "tokenizer_config.json"},
    };
    for (size_t i = 0; i < PM_COUNT(cases); i++) {
        pm_tokenizer *tokenizer = parse(cases[i].members, cases[i].config);
        assert_ok(tokenizer, &err);
        pm_tokenizer_record record = {.start_token = -2, .end_token = -2};
        bool ok = pm_tokenizer_describe(tokenizer, &cases[i].choices, &record, &err);
        assert_contains(ok ? record.config_json : err.message, cases[i].words);
        assert_int_equal(record.start_token, cases[i].start);
        assert_int_equal(record.end_token, cases[i].end);
        pm_tokenizer_record_free(&record);
        pm_tokenizer_close(tokenizer);
    }
}

static bool same_identity(const char *first, const char *second) {
    char identity[33];
    pm_tokenizer_record record = {0};
    pm_tokenizer *tokenizer = parse(first, "");
    char *json = json_of(second);
    assert_ok(tokenizer && pm_tokenizer_describe(tokenizer, &(pm_tokenizer_choices){.bare = true},
                                                 &record, &err),
              &err);
    assert_ok(pm_tokenizer_identity(json, identity, &err), &err);
    bool same = strcmp(identity, record.identity) == 0;
    free(json);
    pm_tokenizer_record_free(&record);
    pm_tokenizer_close(tokenizer);
    return same;
}

static void identity_is_what_each_id_means(void **state) {
    (void)state;
    const char *plain = "'model':{'vocab':{'a':0,'b':1},'merges':[]}";
    assert_true(same_identity(SMALL, SMALL WRAPS));
    assert_true(same_identity(plain, "'model':{'vocab':{'b':1, '\\u0061':0}}"));
    assert_true(
        same_identity(plain, "'model':{'vocab':{'a':0}},'added_tokens':[{'id':1,'content':'b'}]"));
    assert_false(same_identity(plain, "'model':{'vocab':{'a':1,'b':0}}"));
    assert_false(same_identity(SMALL, MODEL));
}

static void check_opens(const char *name) {
    pm_tokenizer *tokenizer = pm_tokenizer_open(name, &err);
    assert_ok(tokenizer, &err);
    assert_true(pm_tokenizer_is_special(tokenizer, pm_tokenizer_find(tokenizer, "<a>")));
    assert_false(pm_tokenizer_is_special(tokenizer, 11) || pm_tokenizer_is_special(tokenizer, 12));
    pm_tokenizer_close(tokenizer);
}

static void files_folders_and_names(void **state) {
    (void)state;
    char *json = json_of(SMALL), packed[2000];
    size_t size = ZSTD_compress(packed, sizeof packed, json, strlen(json), 1);
    check_opens(scratch_file("any.json", json, strlen(json)));
    const char *cache = scratch_path(""), *model = join_path(cache, "models--some--model");
    const char *snapshot = join_path(model, "snapshots/abc123");
    assert_ok(pm_make_folders(snapshot, &err) && pm_make_folders(join_path(model, "refs"), &err) &&
                  pm_write_file(join_path(model, "refs/main"), "abc123", 6, &err),
              &err);
    assert_fails(pm_tokenizer_open(snapshot, &err), &err, "no tokenizer.json");
    assert_ok(pm_write_file(join_path(snapshot, "tokenizer.json.zst"), packed, size, &err), &err);
    check_opens(snapshot);
    setenv("HF_HUB_CACHE", cache, 1);
    check_opens("some/model");
    assert_fails(pm_tokenizer_open("other/model", &err), &err, "download other/model");
    assert_fails(pm_tokenizer_open(scratch_file("t", packed, size - 1), &err), &err, "cut short");
    assert_fails(pm_tokenizer_open(scratch_file("t", "", 0), &err), &err, "empty");
    assert_fails(pm_tokenizer_open(scratch_file("t", "\n\0", 2), &err), &err, "SentencePiece");
    const char pointer[] = "version https://git-lfs.github.com/spec/v1\n";
    assert_fails(pm_tokenizer_open(scratch_file("t", pointer, strlen(pointer)), &err), &err, "LFS");
    free(json);
}

static void spans_give_ids_and_a_mask(void **state) {
    (void)state;
    static const struct {
        const char *markup, *prompt, *answer;
        const char *ids, *mask; // one hexadecimal digit a token
    } cases[] = {
        {"<a>", "<a>", "<a>", "9506506", "0000111"}, // only markup holds special tokens
        {"<", "a>", "", "506", "000"},
        {"<a>", " b", "b", "911", "001"},        // it swallows the space
        {"", "b ", "ab", "123", "001"},          // the answer's first merge outranks the space's
        {"", "a ", "a", "04", "01"},             // the prompt's last space joins the answer
        {"", "a\u0301?", "b", "781", "001"},     // NFC, and a byte that has no token
        {"", "b<á>", "<a\u0301>", "1bb", "001"}, // added tokens that are not special
    };
    pm_tokenizer *tokenizer = parse(SMALL, "");
    pm_encoder *encoder = tokenizer ? pm_encoder_new(tokenizer, &err) : NULL;
    assert_ok(encoder, &err);
    pm_tokens tokens = {0};
    pm_buffer mask = {0};
    for (size_t i = 0; i < PM_COUNT(cases); i++) {
        pm_span spans[] = {{cases[i].markup, strlen(cases[i].markup), .markup = true},
                           {cases[i].prompt, strlen(cases[i].prompt), .markup = false},
                           {cases[i].answer, strlen(cases[i].answer), .target = true}};
        tokens.count = mask.size = 0;
        assert_ok(pm_encode_spans(encoder, spans, 3, &tokens, &mask, &err), &err);
        char ids[16] = {0};
        for (size_t k = 0; k < tokens.count; k++) ids[k] = "0123456789ab"[tokens.ids[k]];
        for (size_t k = 0; k < mask.size; k++) mask.data[k] += '0';
        assert_string_equal(ids, cases[i].ids);
        assert_string_equal(mask.data, cases[i].mask);
    }
    static const char *const invalid[] = {"\xC3", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80",
                                          "\x80"};
    for (size_t i = 0; i < PM_COUNT(invalid); i++)
        assert_fails(pm_encode(encoder, invalid[i], strlen(invalid[i]), &tokens, &err), &err,
                     "UTF-8");
    pm_buffer_free(&mask);
    pm_tokens_free(&tokens);
    pm_encoder_free(encoder);
    pm_tokenizer_close(tokenizer);
}

static void decoding_gives_whole_characters(void **state) {
    (void)state;
    static const struct {
        int32_t id;
        const char *text;
    } steps[] = {
        {0xE8, ""}, {0xAA, ""},       {0x9E, "語"},     {0xF0, ""},
        {0x9F, ""}, {'a', "\uFFFDa"}, {0xFF, "\uFFFD"}, {256, "<|endoftext|>"},
        {257, ""},  {-1, ""},         {0xC3, ""},
    };
    pm_tokenizer *bytes = pm_tokenizer_open("bytes", &err);
    assert_ok(bytes, &err);
    pm_decoder decoder = {.tokenizer = bytes};
    pm_buffer text = {0};
    for (size_t i = 0; i < PM_COUNT(steps); i++, text.size = 0) {
        assert_ok(pm_decode(&decoder, steps[i].id, &text, &err), &err);
        assert_string_equal(text.size ? text.data : "", steps[i].text);
    }
    assert_ok(pm_decode_end(&decoder, &text, &err), &err);
    assert_string_equal(text.data, "\uFFFD");
    pm_buffer_free(&text);
    pm_tokenizer_close(bytes);
}

// A step that took quadratic time would not finish.
static void long_runs(void **state) {
    (void)state;
    enum { REPEATS = 1 << 20 };
    static const struct {
        const char *unit;
        size_t tokens;
    } cases[] = {{"a", REPEATS}, {"ab", REPEATS}, {" ", REPEATS}, {"\u0302\u0323", 0}};
    pm_tokenizer *tokenizer = parse(SMALL, "");
    pm_encoder *encoder = tokenizer ? pm_encoder_new(tokenizer, &err) : NULL;
    assert_ok(encoder, &err);
    for (size_t i = 0; i < PM_COUNT(cases); i++) {
        pm_buffer text = {0};
        pm_tokens tokens = {0};
        for (int k = 0; k < REPEATS; k++)
            assert_ok(pm_buffer_append(&text, cases[i].unit, strlen(cases[i].unit), &err), &err);
        assert_ok(pm_encode(encoder, text.data, text.size, &tokens, &err), &err);
        assert_int_equal(tokens.count, cases[i].tokens);
        pm_tokens_free(&tokens);
        pm_buffer_free(&text);
    }
    pm_encoder_free(encoder);
    pm_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_not_implemented_is_named),
        cmocka_unit_test(start_and_end_tokens),
        cmocka_unit_test(identity_is_what_each_id_means),
        cmocka_unit_test(files_folders_and_names),
        cmocka_unit_test(spans_give_ids_and_a_mask),
        cmocka_unit_test(decoding_gives_whole_characters),
        cmocka_unit_test(long_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
