tombola_add_suite(training CHECKED LIBRARIES Tombola::ops sampling_model
                  SOURCES ../sampling/batch.c scoring.c test_backward.c test_entropy.c test_shards.c)
