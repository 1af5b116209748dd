// Threads, collection, faults in compiled code, a stack overflow and a child process.
import java.util.stream.IntStream;

public class Threads {
    static int depth(int n) {
        return depth(n + 1) + 1;
    }

    static int length(int n) {
        try {
            return (n % 5000 == 0 ? null : "x" + n).length();
        } catch (NullPointerException caught) {
            return 0;
        }
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println(IntStream.range(0, 20_000_000).parallel().mapToLong(Threads::length).sum());
        try {
            depth(0);
        } catch (StackOverflowError caught) {
            System.out.println("overflow");
        }
        System.out.println(new ProcessBuilder("sh", "-c", "exit 3").start().waitFor());
    }
}
