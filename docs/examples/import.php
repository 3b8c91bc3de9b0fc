<?php
// Imports subscribers from a file with one address a line, and enqueues a welcome for each.
// The payload is {"path": "FILE"}, and $APP_DSN is the PDO DSN of the database with the queue.

function answer(array $line): void
{
    file_put_contents('php://fd/3', json_encode($line, JSON_THROW_ON_ERROR) . "\n");
}

$payload = json_decode(stream_get_contents(STDIN), true, flags: JSON_THROW_ON_ERROR);
if (!is_readable($payload['path'])) {
    answer(['success' => false, 'message' => 'The file cannot be read.', 'retry' => false]);
    exit;
}
$text = preg_replace('/^\xEF\xBB\xBF/', '', file_get_contents($payload['path']));
$addresses = array_filter(array_map('trim', explode("\n", $text)));

$db = new PDO(getenv('APP_DSN'));
$insert = $db->prepare('insert into subscribers (email) values (?) on conflict do nothing');
$enqueue = $db->prepare("select queued.enqueue('send-welcome', ?::json, max_attempts => 5)");

$done = 0;
foreach (array_chunk($addresses, 100) as $chunk) {
    // A safe point: every chunk so far is committed.
    if (file_exists(getenv('QUEUED_CANCEL_FILE'))) {
        answer(['cancelled' => true]);
        exit;
    }
    // A row and its job commit together, so running this again welcomes nobody twice.
    $db->beginTransaction();
    foreach ($chunk as $address) {
        $insert->execute([$address]);
        if ($insert->rowCount() > 0) {
            $enqueue->execute([json_encode(['to' => $address], JSON_THROW_ON_ERROR)]);
        }
    }
    $db->commit();
    $done += count($chunk);
    answer(['phase' => 'importing', 'percent' => 100 * $done / count($addresses)]);
}
answer(['success' => true, 'message' => 'Imported', 'data' => ['addresses' => $done]]);
