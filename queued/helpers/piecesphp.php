<?php
// Runs the queue handlers of a PiecesPHP site under queued, unchanged. It needs queued.php beside it.

namespace Queued\PiecesPHP;

use PiecesPHP\Terminal\QueueTask;

require_once __DIR__ . '/queued.php';

/** Runs jobs with every handler that the site has registered. Call it once the site has booted. */
function run(): void
{
    $handlers = [];
    foreach (QueueTask::getQueueHandlers() as $task) {
        $handlers[$task->getName()] = fn ($payload) => perform($task, $payload);
    }
    \Queued\run($handlers);
}

/** @internal */
function perform(QueueTask $task, $payload): array
{
    $response = $task->execute(onlyArrays($payload))->toArray();
    $trace = is_array($response['data']) ? $response['data']['trace'] ?? null : null;
    // PiecesPHP puts an exception's text and trace in a response, where the job's owner would see them.
    if (!$response['success'] && !$response['retry'] && is_string($trace)) {
        throw new \RuntimeException("$response[message]\n$trace");
    }
    return $response;
}

/** @internal PiecesPHP gives its handlers an array for every object, also for an empty one. */
function onlyArrays($value)
{
    return is_iterable($value) ? array_map(__FUNCTION__, (array) $value) : $value;
}
