-- Whose own grants covered `action` on `object` at the time `at`?
-- $action
-- $object
-- $at = now
SELECT agent, grant_id, action, object, approval, valid_from, valid_to
FROM rights, (SELECT if($at = 'now', now(), nullif($at, 'now')::TIMESTAMPTZ) AS moment)
WHERE may = 'do' AND covers(action, $action) AND covers(object, $object)
    AND valid_from <= moment AND (valid_to IS NULL OR moment < valid_to)
ORDER BY agent, grant_id
