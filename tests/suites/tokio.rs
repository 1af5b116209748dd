//! Tasks, sockets, timers, files and a child process on a work-stealing runtime.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[tokio::main(worker_threads = 4)]
async fn main() {
    let mut tasks = tokio::task::JoinSet::new();
    for number in 0..200_u64 {
        let (mut near, mut far) = tokio::net::UnixStream::pair().unwrap();
        tokio::spawn(async move {
            for turn in 0..200 {
                near.write_u64(number * turn).await.unwrap();
                tokio::time::sleep(std::time::Duration::from_micros(turn)).await;
            }
        });
        tasks.spawn(async move {
            let mut sum = 0;
            while let Ok(value) = far.read_u64().await {
                sum += value;
            }
            sum
        });
    }
    tokio::fs::write("sum", tasks.join_all().await.iter().sum::<u64>().to_string()).await.unwrap();
    println!("{:?}", tokio::process::Command::new("cat").arg("sum").output().await.unwrap());
}
