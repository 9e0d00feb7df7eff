-- A jobs.sqlite as the first version of its schema had it. Every later server must open it, so it never changes.
PRAGMA application_id = 1299543151;
PRAGMA user_version = 1;
CREATE TABLE videos (
  id TEXT PRIMARY KEY,
  model TEXT NOT NULL,
  created_at INTEGER NOT NULL,
  settings TEXT NOT NULL,
  loras TEXT NOT NULL,
  uploads TEXT NOT NULL,
  status TEXT NOT NULL,
  completed_at INTEGER,
  starts INTEGER NOT NULL,
  notes TEXT NOT NULL,
  error_code TEXT NOT NULL,
  error_message TEXT NOT NULL,
  frames INTEGER NOT NULL
) STRICT;
CREATE INDEX videos_by_status ON videos (status, id);
CREATE INDEX videos_by_completion ON videos (completed_at);
INSERT INTO videos VALUES (
  'video_066379f21210f8000000000000000a', '{"model":"demo"}', 1798225263,
  '{"prompt":"水墨 fox","negative_prompt":"","seed":7,"width":32,"height":32,"frames":5,"fps":16.0,"steps":2,"cfg_scale":2.0,"flow_shift":5.0,"sampling_method":"unipc"}',
  '[]', '[]', 'completed', 1798225264, 1, '["a note"]', '', '', 5
), (
  'video_066379f21210f9000000000000000b', '{"model":"ti2v","t5xxl":"text_encoder","tokenizer":"tokenizer"}', 1798225263,
  '{"prompt":"a fox","negative_prompt":"","seed":7,"width":32,"height":32,"frames":5,"fps":24.0,"steps":2,"cfg_scale":5.0,"flow_shift":5.0,"sampling_method":"unipc"}',
  '[{"name":"ink","strength":0.8,"experts":"low_noise"}]', '["init_image"]', 'failed', 1798225265, 1, '[]',
  'generation_failed', 'a cause', 5
), (
  'video_066379f21210fa000000000000000c', '{"model":"t2v_odd_heads"}', 1798225263,
  '{"prompt":"a red fox","negative_prompt":"","seed":42,"width":32,"height":32,"frames":5,"fps":16.0,"steps":2,"cfg_scale":5.0,"flow_shift":5.0,"sampling_method":"unipc"}',
  '[{"name":"first","strength":[1.0,0.5]}]', '[]', 'in_progress', NULL, 1, '[]', '', '', 5
);
